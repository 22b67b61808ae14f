//! The ways in which a request can fail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// These are Request Timeout, Gateway Timeout, and Cloudflare's status for an origin that did not answer in time.
const TIMEOUT_STATUSES: [u16; 3] = [408, 504, 524];
const TOO_MANY_REQUESTS: u16 = 429;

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
