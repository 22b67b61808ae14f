//! Defines a replay's `columns` and `filter`, with which any log can be read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

/// The column of a log that holds each part of a request. A name with dots, such as `usage.prompt_tokens`, reaches into JSON.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Columns {
    /// When the request was sent, or when it ended if `latency` is named too. It is a date or a number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
    /// How long the request took, in `latency_unit`. Name it only if `timestamp` is the request's end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<String>,
    /// The prompt's length. Text of this length is made up for each row that has no text of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<String>,
    /// The output's length. A row in which it is missing or 0 is passed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<String>,
    /// The request's messages, which are sent to the chat route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages: Option<String>,
    /// The request's text, which is sent to the completions route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The body of a chat or completions request. Its messages or prompt, tools and sampling fields are sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The conversation that the request belongs to. Rows with the same value are the turns of one session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The model that the request asks for, in place of `target.model`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The request's traffic class, for breakdowns and for a gate's `where`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
}

impl Columns {
    /// Returns each key that is set, with the name of its column.
    pub fn by_key(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("timestamp", &self.timestamp),
            ("latency", &self.latency),
            ("input_tokens", &self.input_tokens),
            ("output_tokens", &self.output_tokens),
            ("messages", &self.messages),
            ("prompt", &self.prompt),
            ("body", &self.body),
            ("session", &self.session),
            ("model", &self.model),
            ("class", &self.class),
        ];
        all.into_iter().filter_map(|(key, name)| Some((key, name.as_deref()?)))
    }

    /// Returns the keys that are set among those that hold a request's text.
    pub fn text_keys(&self) -> Vec<&'static str> {
        self.by_key().map(|(key, _)| key).filter(|key| ["messages", "prompt", "body"].contains(key)).collect()
    }
}

/// The value that a column must have. A number or a flag also matches text that spells it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum FilterValue {
    Text(String),
    Number(Number),
    Flag(bool),
}

impl FilterValue {
    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Text(wanted) => text == wanted,
            // Two long ids may round to the same float, so whole numbers are compared as they are.
            Self::Number(wanted) => match (text.trim().parse::<i128>(), wanted.as_i128()) {
                (Ok(whole), Some(wanted)) => whole == wanted,
                _ => text.trim().replace(',', ".").parse().ok() == wanted.as_f64(),
            },
            Self::Flag(wanted) => text.trim().to_lowercase().parse() == Ok(*wanted),
        }
    }
}
