//! Reads a conversation in the form of OpenAI's chat route, so that another API can write it in its own form.
//!
//! Whatever the types here cannot hold is refused by its name, and never left out.

use serde_json::Value;

use crate::{
    error::{Error, Result},
    request::Message,
    text::{escape_for_terminal, excerpt},
};

/// A message shows at most this many characters of a name from a user's file.
const MAX_NAME_CHARACTERS: usize = 60;

/// One message of a conversation.
pub(super) struct Turn<'a> {
    pub speaker: Speaker<'a>,
    pub parts: Vec<Part<'a>>,
    pub tool_calls: Vec<ToolCall<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Speaker<'a> {
    System,
    Developer,
    User,
    Assistant,
    /// The turn is the result of the tool call with this id.
    Tool {
        call_id: &'a str,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Text {
        text: &'a str,
        /// Anthropic's mark for the end of a prefix to cache, which gateways take on the chat route too.
        cache_control: Option<&'a Value>,
    },
    Image {
        url: &'a str,
        /// OpenAI's choice of a resolution.
        detail: &'a str,
    },
}

pub(super) struct ToolCall<'a> {
    pub id: &'a str,
    pub name: &'a str,
    /// The arguments are JSON text, or an object.
    pub arguments: &'a Value,
}

/// The `detail` of an image that leaves the resolution to the server.
pub(super) const AUTOMATIC_DETAIL: &str = "auto";

impl Turn<'_> {
    /// Returns the content if it is no more than one text.
    pub fn plain_text(&self) -> Option<&str> {
        match self.parts[..] {
            [] => Some(""),
            [Part::Text { text, cache_control: None }] => Some(text),
            _ => None,
        }
    }
}

/// Returns the error for something in a row that the API has no place for.
pub(super) fn untranslatable(what: &str) -> Error {
    Error::input(format!("{what} cannot be sent to this API"))
        .fix("remove it from the file, or use `kind: openai` with `api: chat`")
}

/// Returns a name from a user's file as a message shows it.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", escape_for_terminal(&excerpt(name, MAX_NAME_CHARACTERS)))
}

/// Reads the messages, and puts the images after the text of the last user message.
pub(super) fn read_turns<'a>(messages: &'a [Message], image_urls: &'a [String]) -> Result<Vec<Turn<'a>>> {
    let mut turns: Vec<Turn> = messages.iter().map(read_turn).collect::<Result<_>>()?;
    if let Some(last_user) = turns.iter_mut().rfind(|turn| turn.speaker == Speaker::User) {
        last_user.parts.extend(image_urls.iter().map(|url| Part::Image { url, detail: AUTOMATIC_DETAIL }));
    }
    Ok(turns)
}

fn read_turn(message: &Message) -> Result<Turn<'_>> {
    let speaker = read_speaker(message)?;
    let mut tool_calls = Vec::new();
    for (name, value) in message.more.iter().filter(|(_, value)| !is_empty(value)) {
        match (name.as_str(), speaker, value) {
            ("tool_calls", Speaker::Assistant, Value::Array(calls)) => {
                tool_calls = calls.iter().map(read_tool_call).collect::<Result<_>>()?;
            }
            // The call that a result answers already has the tool's name.
            ("tool_call_id" | "name", Speaker::Tool { .. }, _) => {}
            _ => return Err(untranslatable(&format!("a message's {}", quoted(name)))),
        }
    }
    let parts = match &message.content {
        Value::Null => Vec::new(),
        Value::Array(parts) => parts.iter().map(read_part).collect::<Result<_>>()?,
        text => vec![read_part(text)?],
    };
    Ok(Turn { speaker, parts, tool_calls })
}

/// Returns whether a value says nothing. Logs write such values for the fields that a message does not have.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn read_speaker(message: &Message) -> Result<Speaker<'_>> {
    match message.role.as_str() {
        "system" => Ok(Speaker::System),
        "developer" => Ok(Speaker::Developer),
        "user" => Ok(Speaker::User),
        "assistant" => Ok(Speaker::Assistant),
        "tool" => match message.more.get("tool_call_id").and_then(Value::as_str) {
            Some(call_id) => Ok(Speaker::Tool { call_id }),
            None => Err(untranslatable("a tool's result without a `tool_call_id`")),
        },
        role => Err(untranslatable(&format!("a message with the role {}", quoted(role)))),
    }
}

fn read_part(part: &Value) -> Result<Part<'_>> {
    if let Some(text) = part.as_str() {
        return Ok(Part::Text { text, cache_control: None });
    }
    let image = &part["image_url"];
    if let Some(text) = part["text"].as_str() {
        check_keys(part, &["type", "text", "cache_control"], "a text's")?;
        Ok(Part::Text { text, cache_control: part.get("cache_control").filter(|mark| !mark.is_null()) })
    } else if let Some(url) = image["url"].as_str().or(image.as_str()) {
        check_keys(part, &["type", "image_url"], "an image's")?;
        check_keys(image, &["url", "detail"], "an image's")?;
        Ok(Part::Image { url, detail: image["detail"].as_str().unwrap_or(AUTOMATIC_DETAIL) })
    } else {
        Err(untranslatable(&format!("content of the type {}", quoted(part["type"].as_str().unwrap_or("unknown")))))
    }
}

fn read_tool_call(call: &Value) -> Result<ToolCall<'_>> {
    let function = &call["function"];
    let id = call["id"].as_str().ok_or_else(|| untranslatable("a tool call without an `id`"))?;
    let name = function["name"].as_str().ok_or_else(|| untranslatable("a tool call without a `function.name`"))?;
    check_keys(call, &["id", "type", "index", "function"], "a tool call's")?;
    Ok(ToolCall { id, name, arguments: &function["arguments"] })
}

/// Refuses an object with a key that is not `known`. `owner` names the object in the possessive.
pub(super) fn check_keys(object: &Value, known: &[&str], owner: &str) -> Result<()> {
    let mut fields = object.as_object().into_iter().flatten();
    match fields.find(|(key, value)| !known.contains(&key.as_str()) && !is_empty(value)) {
        Some((key, _)) => Err(untranslatable(&format!("{owner} {}", quoted(key)))),
        None => Ok(()),
    }
}
