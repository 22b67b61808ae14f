//! Answers a completion request that has a list of prompts, as evaluation harnesses send, with one choice for each.

use serde_json::{Map, Value};

use super::{
    completion_request::{CompletionRequest, CompletionRoute, MAX_LOGPROBS_PER_REPLY},
    error::ApiError,
};
use crate::engine::ModelFrontend;

const MAX_PROMPTS: usize = 256;
const USAGE_POINTERS: [&str; 4] = [
    "/usage/prompt_tokens",
    "/usage/completion_tokens",
    "/usage/total_tokens",
    "/usage/prompt_tokens_details/cached_tokens",
];

/// Returns how many prompts a request's body has.
pub(super) fn prompt_count(route: CompletionRoute, body: &Map<String, Value>) -> Result<usize, ApiError> {
    let count = match body.get("prompt") {
        Some(Value::Array(items)) if route == CompletionRoute::Text && !items.iter().any(Value::is_number) => {
            items.len().max(1)
        }
        _ => 1,
    };
    let is_streamed = body.get("stream").is_some_and(|stream| *stream == true);
    if count > MAX_PROMPTS || (count > 1 && is_streamed) {
        return Err(ApiError::invalid_field("prompt", &format!("one prompt, or up to {MAX_PROMPTS} without a stream")));
    }
    Ok(count)
}

/// Returns one request for each of the body's prompts.
pub(super) fn parse_each(
    route: CompletionRoute,
    mut body: Map<String, Value>,
    frontend: &ModelFrontend,
) -> Result<Vec<CompletionRequest>, ApiError> {
    if prompt_count(route, &body)? == 1 {
        return Ok(vec![CompletionRequest::parse(route, &body, frontend)?]);
    }
    let mut prompts = body["prompt"].take();
    let mut requests = Vec::new();
    for prompt in prompts.as_array_mut().into_iter().flatten() {
        body["prompt"] = prompt.take();
        requests.push(CompletionRequest::parse(route, &body, frontend)?);
    }
    if requests.iter().map(CompletionRequest::logprobs_per_reply).sum::<usize>() > MAX_LOGPROBS_PER_REPLY {
        let expected = format!("few enough prompts for at most {MAX_LOGPROBS_PER_REPLY} log-probabilities in all");
        return Err(ApiError::invalid_field("prompt", &expected));
    }
    Ok(requests)
}

/// Adds the choice and the usage of the next prompt's reply to the reply of the prompts before it.
pub(super) fn append_reply(reply: &mut Value, mut next: Value) {
    if let Some(choices) = reply["choices"].as_array_mut() {
        let mut choice = next["choices"][0].take();
        choice["index"] = choices.len().into();
        choices.push(choice);
    }
    for pointer in USAGE_POINTERS {
        let added = next.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        if let Some(count) = reply.pointer_mut(pointer) {
            *count = (count.as_u64().unwrap_or(0) + added).into();
        }
    }
}
