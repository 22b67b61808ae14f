//! Merges the fields that a spec or an entry adds into the body of a request.

use serde_json::{Map, Value};

/// Each API holds a reply's format in a field of one of these names. Two schemas would merge into a third.
const FORMAT_FIELDS: [&str; 4] = ["response_format", "format", "json_schema", "grammar"];

/// Applies `patch` as a JSON merge patch does: objects merge, and a null removes a field. A format is replaced whole.
pub(crate) fn merge_patch(body: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        match (body.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(inner_patch)) if !FORMAT_FIELDS.contains(&key.as_str()) => {
                merge_patch(inner, inner_patch)
            }
            (_, Value::Null) => {
                body.shift_remove(key);
            }
            _ => {
                body.insert(key.clone(), value.clone());
            }
        }
    }
}
