//! Reads the messages of a conversation in OpenAI's or ShareGPT's form. Roles may be written in any case.

use serde_json::Value;

use super::{
    fields::{JsonObject, RowFields},
    row_error::RowError,
};
use crate::request::Message;

/// Reads messages of the form `{"role": "user", "content": "text"}`.
pub(super) fn from_openai(items: Vec<Value>) -> Result<Vec<Message>, RowError> {
    let messages: Option<Vec<Message>> = items.into_iter().map(openai_message).collect();
    messages.ok_or_else(|| {
        RowError::new(
            "a message lacks its `role` or its `content`",
            "write each as {\"role\": \"user\", \"content\": \"text\"}",
        )
    })
}

fn openai_message(item: Value) -> Option<Message> {
    let has_content = matches!(item.get("content"), Some(Value::String(_) | Value::Array(_) | Value::Null));
    if !has_content && item.get("tool_calls").is_none() {
        return None;
    }
    let message: Message = serde_json::from_value(item).ok()?;
    Some(Message { role: message.role.trim().to_lowercase(), ..message })
}

/// Reads turns of the form `{"from": "human", "value": "text"}`. OpenAI's names for the two fields are read too.
pub(super) fn from_sharegpt(items: Vec<Value>) -> Result<Vec<Message>, RowError> {
    items.into_iter().map(sharegpt_message).collect()
}

fn sharegpt_message(item: Value) -> Result<Message, RowError> {
    let object = if let Value::Object(object) = item { object } else { JsonObject::new() };
    let mut turn = RowFields::new(object);

    let Some(speaker) = turn.take_text("from")?.or(turn.take_text("role")?) else {
        return Err(RowError::new("a turn has no `from`", "write each as {\"from\": \"human\", \"value\": \"text\"}"));
    };
    let speaker = speaker.trim().to_lowercase();
    let role = match &*speaker {
        "human" => "user",
        "gpt" | "chatgpt" | "bing" | "bard" => "assistant",
        other => other,
    };
    let content = turn.take_text("value")?.or(turn.take_text("content")?).unwrap_or_default();

    let mut message = Message::new(role, content);
    for name in ["tool_calls", "tool_call_id"] {
        if let Some(value) = turn.take(name) {
            message.more.insert(name.into(), value);
        }
    }
    Ok(message)
}
