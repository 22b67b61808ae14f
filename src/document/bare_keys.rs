//! Finds keys that were written without a colon.
//!
//! Inside braces, YAML reads `{input_tokens: 2,048}` as two keys, and `{concurrency:16}` as one key without a value.

use serde_json::Value;

use super::{
    key_path::KeyPath,
    masking::is_secret_path,
    problem::{EntryPart, MAX_SHOWN_KEY_CHARS, Problem},
    snippet::token_length,
    yaml::PositionIndex,
};
use crate::text::excerpt;

/// Each lookup scans the key's line, which may be the whole file, so only this many empty keys are looked up.
const MAX_LOOKUPS: usize = 64;

/// Returns a problem for each key of `value` that has no colon in `text`, from which `value` was parsed.
///
/// `root` is the path of `value` in its document.
pub(super) fn find(text: &str, value: &Value, root: &[String]) -> Vec<Problem> {
    let mut empty_keys = Vec::new();
    collect_empty_keys(value, &mut KeyPath::new(), &mut empty_keys);
    if empty_keys.is_empty() {
        return Vec::new();
    }
    // The keys that look most like a typo are looked up first.
    empty_keys.sort_by_key(|path| !is_likely_typo(last_key(path)));
    let positions = PositionIndex::new(text);
    empty_keys
        .iter()
        .take(MAX_LOOKUPS)
        .filter(|path| is_bare(path, &positions))
        .map(|path| describe([root, path].concat()))
        .collect()
}

/// Adds the path of each key under `value` whose value is null to `empty_keys`.
fn collect_empty_keys(value: &Value, path: &mut KeyPath, empty_keys: &mut Vec<KeyPath>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(entries) => entries.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        if child.is_null() && value.is_object() {
            empty_keys.push(path.clone());
        }
        collect_empty_keys(child, path, empty_keys);
        path.pop();
    }
}

fn last_key(path: &[String]) -> &str {
    path.last().expect("the path of a key is not empty")
}

fn is_likely_typo(key: &str) -> bool {
    key.contains(':') || key.starts_with(|first: char| first.is_ascii_digit())
}

/// Returns whether no colon follows the key at `path`. A key that is not found in the text is judged by its spelling.
fn is_bare(path: &[String], positions: &PositionIndex) -> bool {
    let Some(position) = positions.find(path, EntryPart::Key) else { return is_likely_typo(last_key(path)) };
    let rest_of_line = positions.rest_of_line(position);
    let (key, after_key) = rest_of_line.split_at(token_length(rest_of_line));
    !key.trim_end().ends_with(':') && !after_key.trim_start().starts_with(':')
}

fn describe(path: KeyPath) -> Problem {
    let key = last_key(&path);
    let subject =
        if is_secret_path(&path) { "this".into() } else { format!("`{}`", excerpt(key, MAX_SHOWN_KEY_CHARS)) };
    let problem = if key.contains(':') {
        let message = format!("{subject} has no space after its colon, so it is read as a key without a value");
        Problem::at_path(path, message, "put a space after the colon")
    } else if is_likely_typo(key) {
        let message = format!("{subject} follows a comma, so it is read as a key without a value");
        let fix = "write a number without commas, as in 2048 or 0.95, and a list in brackets, as in [1, 4, 16]";
        Problem::at_path(path, message, fix)
    } else if path.iter().any(|key| key.ends_with("launch")) {
        let message = format!("{subject} is read as a key without a value, as its braces are not in quotes");
        Problem::at_path(path, message, "put the argument in quotes, as in \"{port}\"")
    } else {
        let message = format!("{subject} is read as a key without a value");
        Problem::at_path(path, message, "write `key: value`, or put text that has a comma in quotes")
    };
    problem.at_key()
}
