//! Writes the parts of a chat reply as OpenAI's `message`, or as the `delta` of a chunk.

use serde_json::{Value, json};

use crate::{engine::ReplyParts, request::ToolCallPiece};

pub(super) fn whole_message(parts: ReplyParts) -> Value {
    let is_only_calls = parts.answer.is_empty() && !parts.calls.is_empty();
    let content = if is_only_calls { Value::Null } else { parts.answer.into() };
    let mut message = json!({"role": "assistant", "content": content});
    if !parts.reasoning.is_empty() {
        message["reasoning_content"] = parts.reasoning.into();
    }
    if !parts.calls.is_empty() {
        message["tool_calls"] = parts.calls.iter().map(whole_call).collect();
    }
    message
}

/// Adds the parts to a delta. A token that adds to no part has an empty `content`.
pub(super) fn fill_delta(mut delta: Value, parts: ReplyParts) -> Value {
    if !parts.answer.is_empty() || (parts.reasoning.is_empty() && parts.calls.is_empty()) {
        delta["content"] = parts.answer.into();
    }
    if !parts.reasoning.is_empty() {
        delta["reasoning_content"] = parts.reasoning.into();
    }
    if !parts.calls.is_empty() {
        delta["tool_calls"] = parts.calls.iter().map(streamed_call).collect();
    }
    delta
}

fn whole_call(call: &ToolCallPiece) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
}

fn streamed_call(piece: &ToolCallPiece) -> Value {
    let is_first = !piece.id.is_empty();
    let mut call = if is_first { whole_call(piece) } else { json!({"function": {"arguments": piece.arguments}}) };
    call["index"] = piece.index.into();
    call
}
