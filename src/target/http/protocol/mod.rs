//! The wire APIs that an HTTP server may speak. Each implements [`Protocol`], and has an arm in [`probe`].

mod body;
mod interface;
mod message;
pub(crate) mod openai;
pub(crate) mod tgi;

pub(crate) use self::interface::Decoder;
pub(super) use self::{
    interface::{EncodedRequest, Protocol, RequestInput, ServerInfo, StreamStatus},
    message::server_error,
};
use super::control::ControlClient;
use crate::{
    error::Result,
    progress::Progress,
    spec::{Endpoint, Settings, TargetSpec},
};

/// Waits for the server, and returns the protocol that the spec names with what the server says of itself.
/// A probe only sends GET requests, and never asks for a completion.
pub(super) async fn probe(
    spec: &Settings,
    endpoint: &Endpoint,
    control: &ControlClient,
    progress: &dyn Progress,
) -> Result<(Box<dyn Protocol>, ServerInfo)> {
    match spec.target {
        TargetSpec::Openai(_) | TargetSpec::Anthropic(_) => openai::probe(endpoint, control, progress).await,
        TargetSpec::Tgi(_) => tgi::probe(endpoint, control, progress).await,
        TargetSpec::Embedded(_) | TargetSpec::TgiGrpc(_) => unreachable!("only an HTTP target is probed over HTTP"),
    }
}
