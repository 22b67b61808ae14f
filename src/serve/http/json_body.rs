//! Reads a JSON request body within limits of size and time, and writes a JSON response body.

use std::time::Duration;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::{Map, Value};

use super::error::ApiError;

const MAX_BODY_MIB: usize = 4;
const MAX_BODY_BYTES: usize = MAX_BODY_MIB << 20;
/// An oversized body is read this far and discarded, so that its client can finish sending and see the error.
const MAX_DISCARDED_BYTES: usize = 16 * MAX_BODY_BYTES;

pub(super) fn json_response(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

pub(super) async fn read_json_object(body: Body, timeout: Duration) -> Result<Map<String, Value>, ApiError> {
    let bytes = match tokio::time::timeout(timeout, read_bytes(body)).await {
        Ok(outcome) => outcome?,
        Err(_elapsed) => return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    };
    serde_json::from_slice(&bytes)
        .map_err(|error| ApiError::bad_request(format!("the body is not a JSON object: {error}")))
}

async fn read_bytes(body: Body) -> Result<Vec<u8>, ApiError> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut received_bytes = 0;
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| ApiError::bad_request(format!("the body cannot be read: {error}")))?;
        if received_bytes > MAX_DISCARDED_BYTES {
            break;
        }
        received_bytes += chunk.len();
        if received_bytes <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if received_bytes > MAX_BODY_BYTES {
        let message = format!("the body is over {MAX_BODY_MIB} MiB; shorten the prompt");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes)
}
