//! The shared words: prompts, the events of a reply, and the ways in which one ends.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Message {
    /// Who speaks, such as `system`, `user` or `assistant`.
    pub role: String,
    /// What is said: text, or a list of parts.
    #[serde(default)]
    pub content: Value,
    /// Other fields, such as `name` or `tool_calls`, which are sent as they are.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into().into(), more: Map::new() }
    }

    /// The text of the content, without its other parts.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.content {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            other => other.as_str().unwrap_or("").into(),
        }
    }

    /// Whether it has parts, such as images, that are not text.
    pub fn has_media(&self) -> bool {
        self.content.as_array().is_some_and(|parts| parts.iter().any(|part| !part["text"].is_string()))
    }
}

/// What a request asks the model to continue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Prompt {
    /// Text, sent verbatim to the completions route.
    #[serde(rename = "text_input")]
    Text(String),
    /// A conversation, sent to the chat route.
    #[serde(rename = "messages")]
    Chat(Vec<Message>),
}

impl Prompt {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Chat(messages) => messages.is_empty(),
        }
    }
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
    /// The text reached a stop sequence, or completed its grammar.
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
    /// The server had closed the idle connection without reading the request, which goes out on a new one.
    Reconnected,
    /// A message without output arrived.
    Alive,
    /// An output chunk arrived. It holds at least one token, even if its text is empty.
    Output(String),
    /// An output chunk with only reasoning arrived.
    Reasoning(String),
    /// A chunk without text arrived. Only the token count can tell whether it held a token.
    Blank,
    /// A reply that was not streamed arrived, so there is no first token to time.
    Whole(String),
    Usage(Usage),
    Account(EngineRequestStats),
    /// The target gave this finish reason.
    Finished(String),
    Failed(Failure),
}

/// The target's own token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub input: Option<u64>,
    /// All generated tokens, reasoning included.
    pub output: Option<u64>,
    pub cached: Option<u64>,
    /// The part of `output` that was reasoning, whether or not it was sent.
    pub reasoning: Option<u64>,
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

    /// Whether the server answered with this HTTP status.
    pub fn has_status(&self, status: u16) -> bool {
        self.kind == FailureKind::HttpStatus && self.message.starts_with(&format!("HTTP {status}"))
    }

    /// Whether the client, or a gateway on the way, gave up waiting.
    pub fn is_timeout(&self) -> bool {
        self.kind == FailureKind::Timeout || [408, 504, 524].into_iter().any(|status| self.has_status(status))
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
    /// The machine that sends the load ran out of descriptors or ports.
    Client,
}
