//! The formats on the wire that several layers share: addresses, HTTP framing, server-sent events, JSON and gRPC messages.

mod address;
pub(crate) mod compression;
pub(crate) mod dialect;
pub(crate) mod grpc;
pub(crate) mod http;
mod json;
mod merge_patch;
pub(crate) mod prometheus;
pub(crate) mod sse;

pub(crate) use self::{
    address::{Address, Route, has_open_port, with_port},
    dialect::{Dialect, first_unsupported_field},
    json::{error_message, parse_leniently},
    merge_patch::merge_patch,
};
