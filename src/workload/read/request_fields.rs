//! Takes the fields of a row that belong in its request's body, such as `temperature` and `tools`.
//!
//! A CSV file holds every value as text, so each field is converted to the type that it has in a request. A field that
//! cannot be converted stays among the row's fields, and is then reported as ignored.

use serde_json::Value;

use super::fields::{JsonObject, RowFields};

/// The type that a field has in a request.
#[derive(Clone, Copy)]
enum RequestFieldType {
    Number,
    Integer,
    Boolean,
    /// A list or an object.
    Structure,
    /// A string, a list or an object.
    TextOrStructure,
}

/// The fields that go with a request's messages.
const TOOL_FIELDS: [(&str, RequestFieldType); 5] = [
    ("tools", RequestFieldType::Structure),
    ("tool_choice", RequestFieldType::TextOrStructure),
    ("parallel_tool_calls", RequestFieldType::Boolean),
    ("functions", RequestFieldType::Structure),
    ("function_call", RequestFieldType::TextOrStructure),
];
/// The fields that change what is generated.
const GENERATION_FIELDS: [(&str, RequestFieldType); 14] = [
    ("temperature", RequestFieldType::Number),
    ("top_p", RequestFieldType::Number),
    ("top_k", RequestFieldType::Integer),
    ("min_p", RequestFieldType::Number),
    ("presence_penalty", RequestFieldType::Number),
    ("frequency_penalty", RequestFieldType::Number),
    ("repetition_penalty", RequestFieldType::Number),
    ("logit_bias", RequestFieldType::Structure),
    ("stop", RequestFieldType::TextOrStructure),
    ("response_format", RequestFieldType::Structure),
    ("reasoning_effort", RequestFieldType::TextOrStructure),
    ("chat_template_kwargs", RequestFieldType::Structure),
    ("min_tokens", RequestFieldType::Integer),
    ("ignore_eos", RequestFieldType::Boolean),
];

pub(super) fn take_tools(fields: &mut RowFields) -> JsonObject {
    take_converted(fields, &TOOL_FIELDS)
}

pub(super) fn take_generation(fields: &mut RowFields) -> JsonObject {
    let mut taken = take_converted(fields, &GENERATION_FIELDS);
    // Without other generation settings, a `seed` more often belongs to the dataset than to a request.
    if !taken.is_empty() {
        taken.extend(take_converted(fields, &[("seed", RequestFieldType::Integer)]));
    }
    taken
}

/// Takes those of the `wanted` fields that the row has, and that can be converted to their type.
fn take_converted(fields: &mut RowFields, wanted: &[(&str, RequestFieldType)]) -> JsonObject {
    let mut taken = JsonObject::new();
    for &(name, field_type) in wanted {
        if let Some(value) = fields.get(name).and_then(|value| field_type.convert(value)) {
            fields.take(name);
            taken.insert(name.into(), value);
        }
    }
    taken
}

impl RequestFieldType {
    fn convert(self, value: &Value) -> Option<Value> {
        if let Some(text) = value.as_str() {
            return self.parse(text);
        }
        let has_this_type = match self {
            Self::Number | Self::Integer => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Structure | Self::TextOrStructure => is_structure(value),
        };
        has_this_type.then(|| value.clone())
    }

    fn parse(self, text: &str) -> Option<Value> {
        let parse_json = |text: &str| serde_json::from_str::<Value>(text).ok();
        match self {
            // A spreadsheet may write a decimal comma.
            Self::Number => parse_json(&text.replace(',', ".")).filter(Value::is_number),
            Self::Integer => parse_json(text.trim_end_matches(".0")).filter(Value::is_i64),
            Self::Boolean => parse_json(&text.to_lowercase()).filter(Value::is_boolean),
            Self::Structure => parse_json(text).filter(is_structure),
            Self::TextOrStructure if text.is_empty() => None,
            Self::TextOrStructure => Some(Self::Structure.parse(text).unwrap_or_else(|| text.into())),
        }
    }
}

fn is_structure(value: &Value) -> bool {
    value.is_array() || value.is_object()
}
