//! Reads a request's `response_format`, in the form of OpenAI's chat route.

use serde_json::Value;

const JSON_SCHEMA_KEYS: [&str; 4] = ["name", "description", "schema", "strict"];

/// What a `response_format` asks for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ResponseFormat<'a> {
    Text,
    JsonObject,
    JsonSchema(&'a Value),
}

impl<'a> ResponseFormat<'a> {
    /// Returns `None` for a value in any other form, such as one that only some server defines.
    pub fn read(value: &'a Value) -> Option<Self> {
        let wrapper = &value["json_schema"];
        match value["type"].as_str()? {
            "text" if has_only_keys(value, &["type"]) => Some(Self::Text),
            "json_object" if has_only_keys(value, &["type"]) => Some(Self::JsonObject),
            "json_schema" if has_only_keys(value, &["type", "json_schema"]) => {
                let schema = &wrapper["schema"];
                (schema.is_object() && has_only_keys(wrapper, &JSON_SCHEMA_KEYS)).then_some(Self::JsonSchema(schema))
            }
            _ => None,
        }
    }

    /// Returns the JSON Schema that a reply must fit, unless it may be any text.
    pub fn schema(self) -> Option<Value> {
        match self {
            Self::Text => None,
            Self::JsonObject => Some(serde_json::json!({"type": "object"})),
            Self::JsonSchema(schema) => Some(schema.clone()),
        }
    }
}

fn has_only_keys(object: &Value, keys: &[&str]) -> bool {
    let mut fields = object.as_object().into_iter().flatten();
    fields.all(|(key, value)| value.is_null() || keys.contains(&key.as_str()))
}
