//! Rewrites the different spellings of one value into the form that the types read.

use serde_json::{Map, Value};

use super::{
    key_path::to_pointer,
    special_keys::{EMPTY_MEANS_DEFAULTS, is_command_path, is_verbatim},
    variables::OriginalText,
};

/// Below this magnitude, a float holds every whole number exactly.
const MAX_EXACT_WHOLE_FLOAT: f64 = 1e15;

/// Gives an empty mapping to each key that means something without a value, so that the key is not dropped.
pub(super) fn fill_meaningful_empty_keys(root: &mut Value) {
    for pointer in EMPTY_MEANS_DEFAULTS {
        if let Some(value @ Value::Null) = root.pointer_mut(pointer) {
            *value = Map::new().into();
        }
    }
}

/// Removes the keys whose value is null, because an empty key means the same as a key that is left out.
pub(super) fn drop_empty_keys(root: &mut Value) {
    visit_values(root, &|value| {
        if let Value::Object(entries) = value {
            entries.retain(|_, child| !child.is_null());
        }
    });
}

/// Turns `8.0` into `8`. The schema accepts it as an integer, so the types must too.
pub(super) fn convert_whole_floats(root: &mut Value) {
    visit_values(root, &|value| {
        if value.is_f64()
            && let Some(float) = value.as_f64()
            && float.fract() == 0.0
            && float.abs() < MAX_EXACT_WHOLE_FLOAT
        {
            *value = (float as i64).into();
        }
    });
}

/// Gives each number of a command that came from a variable or an override its text again, so that `1.10` stays `1.10`.
pub(super) fn restore_command_texts(root: &mut Value, original_texts: &[OriginalText]) {
    for OriginalText { path, text } in original_texts {
        let keys: Vec<&str> = path.iter().map(String::as_str).collect();
        if is_command_path(&keys)
            && let Some(value @ Value::Number(_)) = root.pointer_mut(&to_pointer(path))
        {
            *value = text.as_str().into();
        }
    }
}

/// Applies `change` to `value` and to all values inside it, except those under verbatim keys.
fn visit_values(value: &mut Value, change: &dyn Fn(&mut Value)) {
    change(value);
    match value {
        Value::Object(entries) => {
            for (key, child) in entries {
                if !is_verbatim(key) {
                    visit_values(child, change);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                visit_values(item, change);
            }
        }
        _ => {}
    }
}
