//! What a server's finish reason says about its reply.

/// The reasons, in lower case, with which a reply ends at its token limit.
const AT_LIMIT: [&str; 4] = ["length", "max_tokens", "model_length", "max_output_tokens"];
/// The reasons with which a model or a stop sequence ends a reply.
const NATURAL: [&str; 13] = [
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finish {
    AtLimit,
    Natural,
    Failure,
    /// Such a reply is a success only if it has all the tokens that were asked for.
    Unknown,
}

impl Finish {
    pub fn of(reason: &str) -> Self {
        let reason = reason.to_lowercase();
        if AT_LIMIT.contains(&reason.as_str()) {
            Self::AtLimit
        } else if NATURAL.contains(&reason.as_str()) {
            Self::Natural
        } else if FAILURE_WORDS.iter().any(|word| reason.contains(word)) {
            Self::Failure
        } else {
            Self::Unknown
        }
    }
}
