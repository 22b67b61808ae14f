//! Assertions on text and JSON that show the offending value when they fail.

use std::fs;

use serde_json::Value;

use super::files::repository_path;

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is missing from:\n{text}");
}

#[track_caller]
pub fn assert_not_contains(text: &str, unwanted: &str) {
    assert!(!text.contains(unwanted), "{unwanted:?} is in:\n{text}");
}

/// Validates a value against `schemas/<schema_name>.schema.json`.
#[track_caller]
pub fn assert_matches_schema(schema_name: &str, value: &Value) {
    let path = repository_path(&format!("schemas/{schema_name}.schema.json"));
    let schema = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    jsonschema::validate(&schema, value).unwrap();
}

/// Returns an array of the values at a JSON pointer in each item of `array`. Every item must have such a value.
pub fn pluck(array: &Value, pointer: &str) -> Value {
    let items = array.as_array().unwrap();
    items.iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}
