//! Merges the fields that a spec or an entry adds into the body of a request.

use serde_json::{Map, Value};

/// Applies `patch` as a JSON merge patch does: objects merge, and a null removes a field.
pub(crate) fn merge_patch(body: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        match (body.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(inner_patch)) => merge_patch(inner, inner_patch),
            (_, Value::Null) => {
                body.shift_remove(key);
            }
            _ => {
                body.insert(key.clone(), value.clone());
            }
        }
    }
}
