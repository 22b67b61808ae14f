//! The ways in which a request can fail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// These are Request Timeout, Gateway Timeout, and Cloudflare's status for an origin that did not answer in time.
const TIMEOUT_STATUSES: [u16; 3] = [408, 504, 524];
const TOO_MANY_REQUESTS: u16 = 429;
/// The words, in lower case, with which a target refuses a request that is too long for its model.
const CONTEXT_PHRASES: [&str; 10] = [
    // OpenAI's chat route, vLLM and OpenRouter say this.
    "maximum context length",
    // OpenAI's Responses API says this.
    "exceeds the context window",
    // vLLM says these two as well.
    "longer than the maximum model length",
    "model's context length",
    // llama.cpp says these two.
    "exceeds the available context size",
    "larger than the max context size",
    // Anthropic says these two.
    "prompt is too long",
    "exceed context limit",
    // LiteLLM names its exception in the message.
    "contextwindowexceedederror",
    // The embedded engine and `inferlab serve` say this.
    "do not fit the context",
];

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

    /// Returns a target's refusal of a request. It has this `kind`, unless its words say that the context is too short.
    pub fn refusal(kind: FailureKind, message: String) -> Self {
        let lowercase = message.to_lowercase();
        let exceeds_context = CONTEXT_PHRASES.iter().any(|phrase| lowercase.contains(phrase));
        Self::new(if exceeds_context { FailureKind::ContextExceeded } else { kind }, message)
    }

    /// Returns whether the server answered with this HTTP status. A stored record has the status only in its message,
    /// which starts with `HTTP 503` or the like whenever the kind is `HttpStatus`.
    pub fn has_status(&self, status: u16) -> bool {
        self.kind == FailureKind::HttpStatus && self.message.starts_with(&format!("HTTP {status:03}"))
    }

    /// Returns whether the server refused the request for its rate. Release 0.1.0 stored that as an `HttpStatus`.
    pub fn is_rate_limited(&self) -> bool {
        self.kind == FailureKind::RateLimited || self.has_status(TOO_MANY_REQUESTS)
    }

    /// Returns whether the client, or a gateway on the way, gave up waiting.
    pub fn is_timeout(&self) -> bool {
        self.kind == FailureKind::Timeout || TIMEOUT_STATUSES.into_iter().any(|status| self.has_status(status))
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
    /// The server answered with a status other than 2xx and 429.
    HttpStatus,
    /// The server answered with status 429, or gave a rate limit's error code inside a 2xx reply.
    RateLimited,
    /// The server reported an error inside a 2xx reply, or aborted the request.
    Server,
    /// The prompt and its output did not fit the model's context.
    ContextExceeded,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_for_its_length_exceeds_the_context() {
        let kind_of = |message: &str| Failure::refusal(FailureKind::HttpStatus, message.into()).kind;
        for message in [
            "This model's maximum context length is 6048 tokens. However, you requested 6616 tokens",
            "Your input exceeds the context window of this model. Please adjust your input and try again.",
            "request (1105 tokens) exceeds the available context size (1024 tokens), try increasing it",
            "prompt is too long: 213462 tokens > 200000 maximum",
        ] {
            assert_eq!(kind_of(message), FailureKind::ContextExceeded, "{message}");
        }
        assert_eq!(kind_of("context deadline exceeded"), FailureKind::HttpStatus);
    }
}
