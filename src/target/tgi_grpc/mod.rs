//! A TGI model shard as a target, over gRPC. inferlab takes the part of TGI's router, so a request's wait for room in
//! the shard is part of its time to first token.

mod client;
mod request;
mod router;
mod target;

pub(crate) use self::target::TgiGrpcTarget;
