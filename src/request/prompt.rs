//! A prompt, which is plain text, the messages of a conversation, or a batch of texts.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::batch::{Batch, BatchShape};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Message {
    /// Who speaks, such as `system`, `user` or `assistant`.
    pub role: String,
    /// What is said: text, or a list of parts.
    #[serde(default)]
    pub content: Value,
    /// Other fields, such as `name` or `tool_calls`, which are sent as they are.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into().into(), more: Map::new() }
    }

    /// Returns the text of the content, without images and other parts.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.content {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            other => other.as_str().unwrap_or("").into(),
        }
    }

    /// Returns whether the content has parts, such as images, that are not text.
    pub fn has_media(&self) -> bool {
        self.content.as_array().is_some_and(|parts| parts.iter().any(|part| !part["text"].is_string()))
    }
}

/// What a request gives the model to read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Prompt {
    /// Text, sent verbatim to the completions route.
    #[serde(rename = "text_input")]
    Text(String),
    /// A conversation, sent to the chat route.
    #[serde(rename = "messages")]
    Chat(Vec<Message>),
    /// Texts, sent to the embeddings or the rerank route.
    #[serde(rename = "batch")]
    Batch(Box<Batch>),
}

impl Prompt {
    /// Returns the messages of a conversation. Other prompts have none.
    pub fn messages(&self) -> &[Message] {
        match self {
            Self::Text(_) | Self::Batch(_) => &[],
            Self::Chat(messages) => messages,
        }
    }

    /// Returns the prompt as a conversation. A text becomes one message of the user.
    pub fn to_messages(&self) -> Cow<'_, [Message]> {
        match self {
            Self::Text(text) => vec![Message::new("user", text)].into(),
            _ => self.messages().into(),
        }
    }

    pub fn batch_shape(&self) -> Option<BatchShape> {
        if let Self::Batch(batch) = self { Some(batch.shape()) } else { None }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Chat(messages) => messages.is_empty(),
            Self::Batch(batch) => batch.inputs.is_empty() || batch.texts().any(String::is_empty),
        }
    }
}
