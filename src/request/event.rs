//! The events that a target reports while a request is in flight.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{batch::BatchReply, failure::Failure, finish::Finish, reply_detail::ReplyDetail, usage::Usage};

/// One thing that happened to a request. Every kind of target reports its replies in these terms.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    /// The target has chosen where the request goes.
    Routed(Destination),
    /// The request was written to the connection, or handed to the engine.
    Sent,
    /// The server had closed the idle connection without reading the request, which goes out on a new one.
    Reconnected,
    /// A message without output arrived.
    Heartbeat,
    /// A chunk of the answer arrived. It holds at least one token, even if its text is empty.
    Text(String),
    /// A chunk with only reasoning arrived.
    Reasoning(String),
    /// The model reasoned, and the server sent none of that.
    ReasoningWithheld,
    /// A chunk with only the name or the arguments of a tool call arrived.
    ToolCall(String),
    /// A chunk without text arrived. Only the token count can tell whether it held a token.
    BlankChunk,
    /// A reply that was not streamed arrived, so there is no first token to time.
    WholeReply(String),
    /// The reply to a batch arrived. Only parsing it can tell whether the request succeeded.
    BatchReply(BatchReply),
    /// It is boxed because it is rare, and every token is an event.
    Detail(Box<ReplyDetail>),
    Usage(Usage),
    EngineStats(EngineRequestStats),
    Finished(Finish),
    Failed(Failure),
}

impl From<ReplyDetail> for Event {
    fn from(detail: ReplyDetail) -> Self {
        Self::Detail(Box::new(detail))
    }
}

/// Where a request went, among the several places that its target has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Destination {
    /// The replica's address, if the target has several.
    pub url: Option<Arc<str>>,
    /// The model, if the target has a mix.
    pub model: Option<Arc<str>>,
}

/// The embedded engine's account of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "EngineAccount")]
pub(crate) struct EngineRequestStats {
    /// From being submitted to the start of its first step.
    pub queue_ns: u64,
    /// From then to its first token.
    pub prefill_ns: u64,
    /// From then to its last.
    pub decode_ns: u64,
    /// The steps that it was in.
    pub steps: u64,
    /// The same, counting a step that it shared among n requests as 1/n.
    pub own_steps: f64,
}
