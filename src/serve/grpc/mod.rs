//! Serves the engine over TGI's gRPC shard protocol, in which the caller decides when each request takes its next step.

mod batch_table;
mod batches;
mod member;
mod request;
mod service;
mod status;

pub(super) use self::service::serve;
