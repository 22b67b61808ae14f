//! The shared words: prompts, the events of a reply, and the ways in which one ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// What a request asks the model to continue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Prompt {
    /// Text, sent verbatim to the completions route.
    #[serde(rename = "text_input")]
    Text(String),
    /// A conversation, sent to the chat route.
    #[serde(rename = "messages")]
    Chat(Vec<Message>),
}

/// Why the engine ended a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FinishReason {
    /// The token limit was reached.
    Length,
    /// The model chose its end token.
    EosToken,
    /// The text reached a stop sequence.
    StopSequence,
}

impl FinishReason {
    /// The name used in records and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Length => "length",
            Self::EosToken => "eos_token",
            Self::StopSequence => "stop_sequence",
        }
    }
}

/// One thing that happened to a request. A target reports these; it draws no conclusions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    /// The request was written to the connection, or handed to the engine.
    Sent,
    /// A message without output arrived.
    Alive,
    /// An output chunk arrived.
    Output(String),
    /// A reply that was not streamed arrived, so there is no first token to time.
    Whole(String),
    Usage(Usage),
    /// The target gave this finish reason.
    Finished(String),
    Failed(Failure),
}

/// The target's own token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cached: Option<u64>,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Failure {
    /// The class of the failure.
    pub kind: FailureKind,
    /// The cause, in the target's words where it gave any.
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// The class of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailureKind {
    /// No connection could be made.
    Connect,
    /// The connection broke.
    Transport,
    /// The server answered with a status other than 2xx.
    HttpStatus,
    /// The server reported an error inside a 2xx reply, or aborted the request.
    Server,
    /// The reply was not what the protocol describes.
    Protocol,
    /// The reply ended without a finish reason.
    Incomplete,
    /// The reply finished without any output.
    Empty,
    /// One of the spec's timeouts passed.
    Timeout,
    /// The embedded engine or its device failed.
    Engine,
}
