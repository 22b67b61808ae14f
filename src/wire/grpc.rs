//! TGI's shard protocol, generated from `proto/`.
#![allow(clippy::all, dead_code, reason = "generated code")]

pub(crate) mod generate {
    pub(crate) mod v1 {
        tonic::include_proto!("generate.v1");
    }
}

tonic::include_proto!("_");

/// With this header, a shard says that a `ClearCache` of every batch also emptied its prefix cache.
pub(crate) const PREFIXES_CLEARED: &str = "x-prefix-cache-cleared";
/// The largest message that either side reads. A long prompt's log-probabilities need more than gRPC's 4 MiB.
pub(crate) const LARGEST_MESSAGE: usize = 32 << 20;
