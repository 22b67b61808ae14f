//! Writes a conversation as the `system` and the `messages` of a Messages request.

use serde_json::{Value, json};

use crate::{
    error::Result,
    target::http::protocol::{
        body::{JsonObject, object_without_nulls},
        conversation::{AUTOMATIC_DETAIL, Part, Speaker, ToolCall, Turn, is_empty, untranslatable},
    },
};

/// Returns the fields `messages` and, if the conversation starts with instructions, `system`.
pub(super) fn conversation_fields(turns: &[Turn]) -> Result<JsonObject> {
    let instruction_count = turns.iter().take_while(|turn| is_instruction(turn)).count();
    let (instructions, dialogue) = turns.split_at(instruction_count);
    if dialogue.is_empty() {
        return Err(untranslatable("a conversation of only system messages"));
    }
    // The results of one round of tool calls must all be in the one message that follows the calls.
    let groups = dialogue.chunk_by(|turn, next| is_tool_result(turn) && is_tool_result(next));
    let messages = groups.map(message).collect::<Result<Value>>()?;
    Ok(object_without_nulls([("system", system(instructions)?), ("messages", messages)]))
}

fn is_instruction(turn: &Turn) -> bool {
    matches!(turn.speaker, Speaker::System | Speaker::Developer)
}

fn is_tool_result(turn: &Turn) -> bool {
    matches!(turn.speaker, Speaker::Tool { .. })
}

fn system(instructions: &[Turn]) -> Result<Value> {
    let parts: Vec<Part> = instructions.iter().flat_map(|turn| turn.parts.iter().copied()).collect();
    if parts.iter().any(|part| matches!(part, Part::Image { .. })) {
        return Err(untranslatable("an image in a system message"));
    }
    match parts[..] {
        [] => Ok(Value::Null),
        [Part::Text { text, cache_control: None }] => Ok(text.into()),
        _ => Ok(blocks(&parts)?.into()),
    }
}

/// Returns the message for one turn, or for several results of tools.
fn message(turns: &[Turn]) -> Result<Value> {
    let first = &turns[0];
    match first.speaker {
        Speaker::System | Speaker::Developer => Err(untranslatable("a system message after the first turn")),
        Speaker::User => Ok(json!({"role": "user", "content": content(first)?})),
        Speaker::Assistant => Ok(json!({"role": "assistant", "content": content(first)?})),
        Speaker::Tool { .. } => {
            let mut results = Vec::new();
            for turn in turns {
                if let Speaker::Tool { call_id } = turn.speaker {
                    results.push(json!({"type": "tool_result", "tool_use_id": call_id, "content": content(turn)?}));
                }
            }
            Ok(json!({"role": "user", "content": results}))
        }
    }
}

fn content(turn: &Turn) -> Result<Value> {
    if let Some(text) = turn.plain_text()
        && turn.tool_calls.is_empty()
    {
        return Ok(text.into());
    }
    let mut content = blocks(&turn.parts)?;
    for call in &turn.tool_calls {
        content.push(tool_use(call)?);
    }
    Ok(content.into())
}

fn blocks(parts: &[Part]) -> Result<Vec<Value>> {
    let mut blocks = Vec::new();
    for &part in parts {
        match part {
            // Anthropic rejects a block of no text.
            Part::Text { text: "", .. } => {}
            Part::Text { text, cache_control } => {
                let fields = [("type", json!("text")), ("text", json!(text)), ("cache_control", json!(cache_control))];
                blocks.push(object_without_nulls(fields).into());
            }
            Part::Image { url, detail: AUTOMATIC_DETAIL } => {
                blocks.push(json!({"type": "image", "source": image_source(url)?}));
            }
            Part::Image { .. } => return Err(untranslatable("an image's `detail`")),
        }
    }
    Ok(blocks)
}

fn image_source(url: &str) -> Result<Value> {
    let Some(inline) = url.strip_prefix("data:") else { return Ok(json!({"type": "url", "url": url})) };
    match inline.split_once(";base64,") {
        Some((media_type, data)) => Ok(json!({"type": "base64", "media_type": media_type, "data": data})),
        None => Err(untranslatable("an image whose data is not in Base64")),
    }
}

fn tool_use(call: &ToolCall) -> Result<Value> {
    let input = match call.arguments {
        arguments if is_empty(arguments) => json!({}),
        Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
        arguments => arguments.clone(),
    };
    if !input.is_object() {
        return Err(untranslatable("a tool call whose `arguments` are not a JSON object"));
    }
    Ok(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input}))
}
