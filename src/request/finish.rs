//! The reasons for which a reply ends, and whether each counts as a success.

use serde::Serialize;

/// The reasons, in lower case, with which a reply ends at its token limit.
const LIMIT_REASONS: [&str; 4] = ["length", "max_tokens", "model_length", "max_output_tokens"];
/// The reasons with which a model or a stop sequence ends a reply.
const NATURAL_REASONS: [&str; 13] = [
    "stop",
    "stop_sequence",
    "eos",
    "eos_token",
    "end",
    "end_turn",
    "complete",
    "completed",
    "tool_call",
    "tool_calls",
    "tool_use",
    "function_call",
    "generated_text",
];
/// A reason that holds one of these words says that the server gave up or withheld the reply.
const FAILURE_WORDS: [&str; 15] = [
    "abort",
    "error",
    "fail",
    "cancel",
    "interrupt",
    "timeout",
    "overload",
    "insufficient",
    "filter",
    "safety",
    "sensitive",
    "recitation",
    "blocklist",
    "prohibited",
    "malformed",
];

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
    /// Returns the name used in records and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Length => "length",
            Self::EosToken => "eos_token",
            Self::StopSequence => "stop_sequence",
        }
    }
}

/// The end of a reply, as a target reports it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finish {
    /// The finish reason in the target's own word.
    pub reason: String,
    pub kind: FinishKind,
}

/// What a finish reason says about the success of its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FinishKind {
    /// The output reached its token limit.
    AtLimit,
    /// The model or a stop sequence ended the output.
    Natural,
    /// The server gave up, or withheld the reply.
    Failure,
    /// The reason is not a known one. The reply is a success only if it has all the tokens that were asked for.
    Unknown,
}

impl Finish {
    /// Classifies a reason by the words that servers commonly use. A protocol with other words sets `kind` itself.
    pub fn from_common_reason(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        let lowercase = reason.to_lowercase();
        let kind = if LIMIT_REASONS.contains(&lowercase.as_str()) {
            FinishKind::AtLimit
        } else if NATURAL_REASONS.contains(&lowercase.as_str()) {
            FinishKind::Natural
        } else if FAILURE_WORDS.iter().any(|word| lowercase.contains(word)) {
            FinishKind::Failure
        } else {
            FinishKind::Unknown
        };
        Self { reason, kind }
    }
}
