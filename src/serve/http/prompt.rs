//! Turns the `prompt` or the `messages` of a completion request into token ids.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::ApiError;
use crate::{
    engine::ModelFrontend,
    request::Message,
    text::{TemplateDate, excerpt, template_variables},
};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "observation"];
const ROLE_EXCERPT_LENGTH: usize = 40;

/// Encodes a prompt, which is a text, a list of token ids, or a list that holds one of these.
pub(super) fn encode_prompt(prompt: Option<&Value>, frontend: &ModelFrontend) -> Result<Vec<u32>, ApiError> {
    let invalid = || ApiError::invalid_field("prompt", "one text, or one list of token ids");
    match prompt.ok_or_else(invalid)? {
        Value::String(text) => Ok(frontend.encode_prompt(text)?),
        Value::Array(items) if items.len() == 1 && !items[0].is_number() => encode_prompt(items.first(), frontend),
        ids => Vec::deserialize(ids).map_err(|_| invalid()),
    }
}

/// Encodes the conversation of a request's body, and its tools, with the model's chat template.
pub(super) fn encode_messages(body: &Map<String, Value>, frontend: &ModelFrontend) -> Result<Vec<u32>, ApiError> {
    if body.get("chat_template_kwargs").is_some_and(|variables| !variables.is_object() && !variables.is_null()) {
        return Err(ApiError::invalid_field("chat_template_kwargs", "an object"));
    }
    let mut variables = template_variables(body);
    // Some templates announce tools even if the list is empty.
    variables.retain(|name, value| name != "tools" || !value[0].is_null());
    let mut messages = match body.get("messages").map(Vec::<Message>::deserialize) {
        Some(Ok(messages)) if !messages.is_empty() => messages,
        _ => return Err(ApiError::invalid_field("messages", "a list of objects with a `role` and a `content`")),
    };
    for message in &mut messages {
        // Ai00's clients write roles with a capital.
        message.role = message.role.to_lowercase();
        check_message(message)?;
    }
    let in_messages = |error| ApiError::from(error).with_param("messages");
    let prompt = frontend.encode_chat(&messages, TemplateDate::Today, &variables).map_err(in_messages)?;
    frontend.check_earlier_calls(&messages).map_err(in_messages)?;
    Ok(prompt)
}

fn check_message(message: &Message) -> Result<(), ApiError> {
    if !ROLES.contains(&message.role.as_str()) {
        let role = excerpt(&message.role, ROLE_EXCERPT_LENGTH);
        let expected = format!("of the roles system, user, assistant and tool, not `{role}`");
        return Err(ApiError::invalid_field("messages", &expected));
    }
    match message.content {
        Value::String(_) | Value::Array(_) => Ok(()),
        Value::Null if message.role == "assistant" => Ok(()),
        _ => Err(ApiError::invalid_field("messages", "objects whose `content` is text")),
    }
}
