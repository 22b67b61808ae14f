//! Helpers with which the protocols build the JSON body of a request.

use serde_json::{Map, Value};

pub(super) use crate::wire::merge_patch;

pub(super) type JsonObject = Map<String, Value>;

/// Returns an object of the fields that are not null.
pub(super) fn object_without_nulls<const N: usize>(fields: [(&str, Value); N]) -> JsonObject {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
}

/// Returns the text in `prompt_field` without the start token, if it begins with one that the server would double.
///
/// A server puts the start token in front of any text, and a rendered chat brings its own. A body that sets
/// `add_special_tokens` has already decided the matter.
pub(super) fn prompt_without_start_token(
    body: &JsonObject,
    prompt_field: &str,
    start_token: Option<&str>,
) -> Option<Value> {
    if body.contains_key("add_special_tokens") {
        return None;
    }
    let prompt = body.get(prompt_field)?.as_str()?;
    prompt.strip_prefix(start_token?).map(Value::from)
}
