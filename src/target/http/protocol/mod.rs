//! The wire APIs that an HTTP server may speak. Each implements [`Protocol`], and has an arm in [`probe`].

pub(crate) mod anthropic;
pub(crate) mod batch;
mod body;
mod chat_fields;
mod conversation;
mod dialect_fields;
mod interface;
mod listings;
mod message;
pub(crate) mod openai;
pub(crate) mod responses;
#[cfg(test)]
mod tests;
pub(crate) mod tgi;

pub(crate) use self::interface::Decoder;
use self::{
    anthropic::MessagesProtocol,
    batch::{BatchProtocol, EMBEDDINGS, RERANK},
    responses::ResponsesProtocol,
};
pub(super) use self::{
    interface::{EncodedRequest, Protocol, RequestInput, RouteFormats, ServerInfo, StreamStatus},
    message::server_error,
};
use super::control::ControlClient;
use crate::{
    error::Result,
    progress::Progress,
    spec::{Api, Endpoint, Settings, TargetSpec},
    wire::Dialect,
};

/// Waits for the server, and returns the protocol that the spec names with what the server says of itself.
/// A probe only sends GET requests, and never asks for a completion.
pub(super) async fn probe(
    spec: &Settings,
    endpoint: &Endpoint,
    control: &ControlClient,
    progress: &dyn Progress,
) -> Result<(Box<dyn Protocol>, ServerInfo)> {
    if let TargetSpec::Tgi(_) = spec.target {
        return tgi::probe(endpoint, control, progress).await;
    }
    // Every other API lists its models as OpenAI does.
    let (chat_or_completions, mut info) = openai::probe(endpoint, control, progress).await?;
    let dialect = info.dialect.unwrap_or(Dialect::Generic);
    info.takes_temperature &= spec.target.generates_text();
    if let TargetSpec::Anthropic(_) = spec.target {
        return Ok((Box::new(MessagesProtocol::new(dialect)), ServerInfo { required_api: None, ..info }));
    }
    let protocol: Box<dyn Protocol> = match endpoint.named_api() {
        None | Some(Api::Completions | Api::Chat) => chat_or_completions,
        Some(Api::Responses) => Box::new(ResponsesProtocol::new(dialect)),
        Some(Api::Embeddings) => Box::new(BatchProtocol::new(EMBEDDINGS, dialect)),
        Some(Api::Rerank) => Box::new(BatchProtocol::new(RERANK, dialect)),
    };
    Ok((protocol, info))
}
