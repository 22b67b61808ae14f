//! The response of a well-behaved OpenAI server.

use serde_json::json;

use super::message::{Request, Response};

/// Answers a completion or chat request with one `x` for each token that it asks for. A prompt's byte counts as a token.
pub fn completion_response(request: &Request) -> Response {
    let body = request.json();
    let token_count = body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64()).unwrap() as usize;
    let prompt = body["prompt"].as_str().or(body["messages"][0]["content"].as_str()).unwrap_or("");
    let usage = json!({"prompt_tokens": prompt.len(), "completion_tokens": token_count});

    if body["stream"] == false {
        let choice = json!({"text": "x".repeat(token_count), "finish_reason": "length"});
        return Response::json(200, &json!({"choices": [choice], "usage": usage}));
    }

    let is_chat = body["prompt"].is_null();
    let choice = if is_chat { json!({"delta": {"content": "x"}}) } else { json!({"text": "x"}) };
    let mut events = vec![json!({"choices": [choice]}); token_count];
    events.push(json!({"choices": [{"finish_reason": "length"}]}));
    events.push(json!({"choices": [], "usage": usage}));
    Response::events(events)
}
