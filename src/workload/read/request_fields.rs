//! The fields of a row that belong in its request's body.
//!
//! A table holds every value as text, so each field is read as the type that it has in a request. One that cannot be
//! read so is left among the row's fields, and is then named as ignored.

use serde_json::{Map, Value};

use super::fields::Fields;

#[derive(Clone, Copy)]
enum Type {
    Number,
    Integer,
    Flag,
    /// A list or an object.
    Structure,
    /// A word, or a list or an object.
    Any,
}

/// The fields that go with a request's messages.
const TOOLS: [(&str, Type); 5] = [
    ("tools", Type::Structure),
    ("tool_choice", Type::Any),
    ("parallel_tool_calls", Type::Flag),
    ("functions", Type::Structure),
    ("function_call", Type::Any),
];
/// The fields that change what is generated.
const GENERATION: [(&str, Type); 14] = [
    ("temperature", Type::Number),
    ("top_p", Type::Number),
    ("top_k", Type::Integer),
    ("min_p", Type::Number),
    ("presence_penalty", Type::Number),
    ("frequency_penalty", Type::Number),
    ("repetition_penalty", Type::Number),
    ("logit_bias", Type::Structure),
    ("stop", Type::Any),
    ("response_format", Type::Structure),
    ("reasoning_effort", Type::Any),
    ("chat_template_kwargs", Type::Structure),
    ("min_tokens", Type::Integer),
    ("ignore_eos", Type::Flag),
];

pub(super) fn take_tools(fields: &mut Fields) -> Map<String, Value> {
    take(fields, &TOOLS)
}

pub(super) fn take_generation(fields: &mut Fields) -> Map<String, Value> {
    let mut found = take(fields, &GENERATION);
    // By itself, a `seed` is more often the dataset's own than a request's.
    if !found.is_empty() {
        found.extend(take(fields, &[("seed", Type::Integer)]));
    }
    found
}

fn take(fields: &mut Fields, wanted: &[(&str, Type)]) -> Map<String, Value> {
    let mut found = Map::new();
    for &(name, kind) in wanted {
        if let Some(value) = fields.get(name).and_then(|value| read_as(kind, value)) {
            fields.take(name);
            found.insert(name.into(), value);
        }
    }
    found
}

fn read_as(kind: Type, value: &Value) -> Option<Value> {
    let is_structure = |value: &Value| value.is_array() || value.is_object();
    let Some(text) = value.as_str() else {
        let fits = match kind {
            Type::Number | Type::Integer => value.is_number(),
            Type::Flag => value.is_boolean(),
            Type::Structure | Type::Any => is_structure(value),
        };
        return fits.then(|| value.clone());
    };
    let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
    match kind {
        // A spreadsheet may write a decimal comma.
        Type::Number => parse(&text.replace(',', ".")).filter(Value::is_number),
        Type::Integer => parse(text.trim_end_matches(".0")).filter(Value::is_i64),
        Type::Flag => parse(&text.to_lowercase()).filter(Value::is_boolean),
        Type::Structure => parse(text).filter(is_structure),
        Type::Any => parse(text).filter(is_structure).or_else(|| (!text.is_empty()).then(|| text.into())),
    }
}
