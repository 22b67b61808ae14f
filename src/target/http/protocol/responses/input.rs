//! Writes a conversation as the `input` of a Responses request.

use serde_json::{Value, json};

use crate::{
    error::Result,
    target::http::protocol::conversation::{Part, Speaker, ToolCall, Turn, untranslatable},
};

/// Returns an item for each message, for each tool call and for each result of one.
pub(super) fn input_items(turns: &[Turn]) -> Result<Vec<Value>> {
    let message = |role: &str, content: Value| json!({"type": "message", "role": role, "content": content});
    let mut items = Vec::new();
    for turn in turns {
        match turn.speaker {
            Speaker::System => items.push(message("system", content(turn)?)),
            Speaker::Developer => items.push(message("developer", content(turn)?)),
            Speaker::User => items.push(message("user", content(turn)?)),
            Speaker::Assistant => {
                let text = assistant_text(turn)?;
                if !text.is_empty() || turn.tool_calls.is_empty() {
                    items.push(message("assistant", text.into()));
                }
                items.extend(turn.tool_calls.iter().map(function_call));
            }
            Speaker::Tool { call_id } => {
                items.push(json!({"type": "function_call_output", "call_id": call_id, "output": content(turn)?}));
            }
        }
    }
    Ok(items)
}

fn content(turn: &Turn) -> Result<Value> {
    if let Some(text) = turn.plain_text() {
        return Ok(text.into());
    }
    let translate = |&part| match part {
        Part::Image { url, detail } => Ok(json!({"type": "input_image", "image_url": url, "detail": detail})),
        text => Ok(json!({"type": "input_text", "text": text_of(text)?})),
    };
    turn.parts.iter().map(translate).collect()
}

/// Joins the parts of an answer. Servers agree on an answer that is one text, and not on one that has parts.
fn assistant_text(turn: &Turn) -> Result<String> {
    turn.parts.iter().map(|&part| text_of(part)).collect()
}

fn text_of(part: Part<'_>) -> Result<&str> {
    match part {
        Part::Text { text, cache_control: None } => Ok(text),
        Part::Text { .. } => Err(untranslatable("a text's `cache_control`")),
        Part::Image { .. } => Err(untranslatable("an image in an assistant's message")),
    }
}

fn function_call(call: &ToolCall) -> Value {
    let arguments = match call.arguments {
        Value::String(text) => text.clone(),
        Value::Null => "{}".into(),
        object => object.to_string(),
    };
    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
}
