//! Defines the spec's `request.response_format`, which holds every reply to JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::target::TargetSpec;
use crate::{
    document::Problem,
    engine::check_json_schema,
    request::{JsonRules, SchemaCache},
};

const PATH: &str = "request.response_format";

/// The form of a reply, as OpenAI's chat route names it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplyFormat {
    #[serde(rename = "type")]
    pub format_type: ReplyFormatType,
    /// The schema, for the type `json_schema`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_schema: Option<NamedSchema>,
}

/// Any text, any JSON object, or JSON that fits a schema.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReplyFormatType {
    Text,
    JsonObject,
    JsonSchema,
}

/// A JSON Schema, with what a hosted API wants to know about it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamedSchema {
    /// A name for the schema, which some servers show to the model.
    #[serde(default = "default_name")]
    pub name: String,
    /// What the reply is for, which some servers show to the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema that a reply must fit.
    pub schema: Map<String, Value>,
    /// Whether the server must enforce the schema. OpenAI otherwise only shows it to the model. Most servers always do.
    #[serde(default = "default_strict")]
    pub strict: bool,
}

fn default_name() -> String {
    "reply".into()
}

fn default_strict() -> bool {
    true
}

impl ReplyFormat {
    pub fn is_json(&self) -> bool {
        self.format_type != ReplyFormatType::Text
    }

    /// Checks the format by itself and against `target`. What a server takes is checked once its dialect is known.
    pub(super) fn check(&self, target: Option<&TargetSpec>) -> Option<Problem> {
        if self.json_schema.is_some() != (self.format_type == ReplyFormatType::JsonSchema) {
            let fix = "write `{type: json_schema, json_schema: {schema: …}}`, or `{type: json_object}`";
            return Some(Problem::new(PATH, "the type `json_schema`, and only that, needs a `json_schema`", fix));
        }
        if self.is_json() && matches!(target, Some(TargetSpec::TgiGrpc(_))) {
            return Some(Problem::new(PATH, "a gRPC shard has no such field", "remove it").at_key());
        }
        let schema = Value::Object(self.json_schema.as_ref()?.schema.clone());
        let body = serde_json::json!({"response_format": self});
        let mut outcome = JsonRules::of_body(&body, &SchemaCache::default()).map(drop);
        if matches!(target, Some(TargetSpec::Embedded(_))) {
            outcome = outcome.and_then(|()| check_json_schema(&schema));
        }
        outcome.err().map(|error| Problem::from_error(&format!("{PATH}.json_schema.schema"), error).at_key())
    }
}
