//! The requests that the mock server receives and the responses that it sends.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};

/// The delay before each server-sent event, which makes the events arrive separately.
const EVENT_DELAY: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// The header values by their lowercase names.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    /// Parses the body as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// Returns the `prompt` of a completion request.
    pub fn prompt(&self) -> String {
        self.json()["prompt"].as_str().unwrap().to_owned()
    }
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub chunks: Vec<Chunk>,
    pub ending: Ending,
}

/// A piece of a response's body.
#[derive(Clone)]
pub struct Chunk {
    /// How long the server waits before it writes the bytes.
    pub delay: Duration,
    pub bytes: Vec<u8>,
}

impl Chunk {
    /// Creates a chunk that only makes the server wait.
    pub fn pause(delay: Duration) -> Self {
        Self { delay, bytes: Vec::new() }
    }
}

/// How the server ends a response.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ending {
    /// The server ends the body and waits for the next request.
    #[default]
    KeepAlive,
    /// The server closes the connection without ending the body.
    CutOff,
    /// The server ends the body, and closes the connection after this delay without having announced it.
    CloseAfter(Duration),
    /// The server closes the connection without sending a byte.
    NoAnswer,
}

impl Response {
    /// Creates a response whose body is written at once.
    pub fn with_body(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: vec![("content-type", content_type.into())],
            chunks: vec![Chunk { delay: Duration::ZERO, bytes: body.into() }],
            ending: Ending::KeepAlive,
        }
    }

    pub fn text(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::with_body(status, "text/plain", body)
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::with_body(status, "application/json", body.to_string())
    }

    /// Creates a response to `/v1/models` that lists the model `m`. The client detects the dialect from `owner`.
    pub fn model_list(owner: &str) -> Self {
        Self::json(200, &json!({"data": [{"id": "m", "owned_by": owner}]}))
    }

    /// Creates a stream of server-sent events that ends with `[DONE]`.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let payloads = events.into_iter().map(|event| event.to_string()).chain(["[DONE]".to_owned()]);
        let chunks = payloads.map(|payload| Chunk { delay: EVENT_DELAY, bytes: format!("data: {payload}\n\n").into() });
        Self { chunks: chunks.collect(), ..Self::with_body(200, "text/event-stream", "") }
    }
}
