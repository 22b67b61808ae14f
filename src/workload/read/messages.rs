//! Reads the turns of a conversation.

use serde_json::{Map, Value};

use super::{RowError, fields::Fields};
use crate::request::Message;

/// Messages in OpenAI's form. Their roles may be in any case.
pub(super) fn openai(items: Vec<Value>) -> Result<Vec<Message>, RowError> {
    let message = |item: Value| {
        let is_content = |content: &Value| content.is_string() || content.is_array() || content.is_null();
        let is_sound = item.get("content").is_some_and(is_content) || item.get("tool_calls").is_some();
        let message: Message = serde_json::from_value(item).ok().filter(|_| is_sound)?;
        Some(Message { role: message.role.trim().to_lowercase(), ..message })
    };
    items.into_iter().map(message).collect::<Option<_>>().ok_or_else(|| {
        RowError::new(
            "a message lacks its `role` or its `content`",
            "write each as {\"role\": \"user\", \"content\": \"text\"}",
        )
    })
}

pub(super) fn sharegpt(items: Vec<Value>) -> Result<Vec<Message>, RowError> {
    items.into_iter().map(sharegpt_turn).collect()
}

fn sharegpt_turn(item: Value) -> Result<Message, RowError> {
    let mut turn = Fields::new(if let Value::Object(object) = item { object } else { Map::new() });
    let speaker = turn.text("from")?.or(turn.text("role")?).ok_or_else(|| {
        RowError::new("a turn has no `from`", "write each as {\"from\": \"human\", \"value\": \"text\"}")
    })?;
    let speaker = speaker.trim().to_lowercase();
    let role = match &*speaker {
        "human" => "user",
        "gpt" | "chatgpt" | "bing" | "bard" => "assistant",
        other => other,
    };
    let mut message = Message::new(role, turn.text("value")?.or(turn.text("content")?).unwrap_or_default());
    for name in ["tool_calls", "tool_call_id"] {
        message.more.extend(turn.take(name).map(|value| (name.into(), value)));
    }
    Ok(message)
}
