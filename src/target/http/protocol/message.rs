//! Helpers with which the protocols read the JSON messages of a reply.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{
    request::{Event, Failure, FailureKind},
    wire::error_message,
};

/// The data of the event with which OpenAI, and servers that imitate it, end a stream.
pub(super) const END_OF_STREAM: &[u8] = b"[DONE]";
/// A token count at or above this is a placeholder, such as -1 written as an unsigned number.
const IMPOSSIBLE_TOKEN_COUNT: f64 = 4e9;
/// The places at which an error inside a 2xx reply has its code.
const ERROR_CODE_POINTERS: [&str; 4] = ["/error/code", "/error/type", "/response/error/code", "/code"];
/// These codes of OpenAI and Anthropic mean a rate limit and nothing else. Gateways give the status as the code.
const RATE_LIMIT_CODES: [&str; 3] = ["rate_limit_exceeded", "rate_limit_error", "429"];

/// Returns the event for a message in which the server reports an error.
pub(in crate::target::http) fn server_error(data: &[u8]) -> Event {
    Event::Failed(server_failure(data))
}

pub(super) fn server_failure(data: &[u8]) -> Failure {
    if has_rate_limit_code(data) {
        return Failure::new(FailureKind::RateLimited, error_message(data));
    }
    Failure::refusal(FailureKind::Server, error_message(data))
}

/// Only an error's code is read, because its words may mention a rate limit for other reasons.
fn has_rate_limit_code(data: &[u8]) -> bool {
    let message: Value = serde_json::from_slice(data).unwrap_or_default();
    let mut codes = ERROR_CODE_POINTERS.iter().filter_map(|pointer| message.pointer(pointer));
    codes.any(|code| *code == 429 || code.as_str().is_some_and(|code| RATE_LIMIT_CODES.contains(&code)))
}

/// Returns the event for a message that could not be parsed.
pub(super) fn protocol_error(error: &serde_json::Error, data: &[u8]) -> Event {
    Event::Failed(protocol_failure(error, data))
}

pub(super) fn protocol_failure(error: &serde_json::Error, data: &[u8]) -> Failure {
    let message = format!("the reply is not one of this protocol ({error}): {}", error_message(data));
    Failure::new(FailureKind::Protocol, message)
}

/// Returns the event for the text of a delta. An empty one may still stand for a token.
pub(super) fn delta_event(text: String, event_of: fn(String) -> Event) -> Event {
    if text.is_empty() { Event::BlankChunk } else { event_of(text) }
}

/// Returns whether an `error` field reports an error. Some servers send an empty or false one with every message.
pub(super) fn is_error(field: &Value) -> bool {
    !(field.is_null() || *field == false || *field == "")
}

/// Deserializes a token count. Anything but a whole number from zero up, such as a placeholder of -1, gives `None`.
pub(super) fn token_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let count = number.filter(|number| number.fract() == 0.0 && (0.0..IMPOSSIBLE_TOKEN_COUNT).contains(number));
    Ok(count.map(|count| count as u64))
}
