//! Finds keys that were written without a colon.
//!
//! Inside braces, YAML reads `{input_tokens: 2,048}` as two keys, and `{concurrency:16}` as one key without a value.

use serde_json::Value;

use super::{
    problem::{Keys, Problem, is_secret},
    snippet::token_length,
    yaml,
};
use crate::text::excerpt;

/// Finding a key's position parses the text again, so only this many empty keys are looked up.
const MOST_LOOKUPS: usize = 64;

/// A problem for each key of `value` that has no colon in `text`, which it was parsed from. `root` is where `value` goes.
pub(super) fn find(text: &str, value: &Value, root: &[String]) -> Vec<Problem> {
    let mut empty_keys = Vec::new();
    collect_empty_keys(value, &mut Keys::new(), &mut empty_keys);
    // The keys that look most like a slip are looked up first.
    empty_keys.sort_by_key(|path| !looks_like_a_slip(&path[path.len() - 1]));
    let bare = empty_keys.iter().take(MOST_LOOKUPS).filter(|path| is_bare(text, path));
    bare.map(|path| describe([root, path].concat())).collect()
}

fn collect_empty_keys(value: &Value, path: &mut Keys, found: &mut Vec<Keys>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(entries) => entries.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        if child.is_null() && value.is_object() {
            found.push(path.clone());
        }
        collect_empty_keys(child, path, found);
        path.pop();
    }
}

fn looks_like_a_slip(key: &str) -> bool {
    key.contains(':') || key.starts_with(|first: char| first.is_ascii_digit())
}

fn is_bare(text: &str, path: &Keys) -> bool {
    let Some((line, column)) = yaml::locate(text, path, true) else { return looks_like_a_slip(&path[path.len() - 1]) };
    let line = text.lines().nth(line - 1).unwrap_or_default();
    let rest: String = line.chars().skip(column - 1).collect();
    let (key, after) = rest.split_at(token_length(&rest));
    !key.trim_end().ends_with(':') && !after.trim_start().starts_with(':')
}

fn describe(path: Keys) -> Problem {
    let key = &path[path.len() - 1];
    let shown = if is_secret(&path) { "this".into() } else { format!("`{}`", excerpt(key, 60)) };
    let (cause, fix) = if key.contains(':') {
        ("has no space after its colon, so it is read as a key without a value", "put a space after the colon")
    } else if looks_like_a_slip(key) {
        (
            "follows a comma, so it is read as a key without a value",
            "write a number without commas, as in 2048 or 0.95, and a list in brackets, as in [1, 4, 16]",
        )
    } else {
        ("is read as a key without a value", "write `key: value`, or put text that has a comma in quotes")
    };
    Problem::at(path.clone(), format!("{shown} {cause}"), fix).at_key()
}
