//! Finds a column of a row by a name that may reach into JSON, such as `usage.prompt_tokens`.

use std::borrow::Cow;

use serde_json::Value;

use super::fields::{JsonObject, is_same_name};

/// Returns the value at `name`, which may be null. A column with exactly that name wins over a path, and a path over a
/// column whose name differs in case or punctuation.
pub(super) fn find<'a>(object: &'a JsonObject, name: &str) -> Option<Cow<'a, Value>> {
    if let Some(value) = object.get(name) {
        return Some(Cow::Borrowed(value));
    }
    let mut dots = name.match_indices('.').map(|(index, _)| index);
    let by_path = dots.find_map(|dot| find_within(child(object, &name[..dot])?, &name[dot + 1..]));
    by_path.or_else(|| child(object, name).map(Cow::Borrowed))
}

fn child<'a>(object: &'a JsonObject, name: &str) -> Option<&'a Value> {
    object.get(name).or_else(|| object.iter().find(|(key, _)| is_alike(key, name)).map(|(_, value)| value))
}

fn find_within<'a>(value: &'a Value, name: &str) -> Option<Cow<'a, Value>> {
    match value {
        Value::Object(object) => find(object, name),
        Value::Array(items) => match name.split_once('.') {
            Some((index, rest)) => find_within(items.get(index.parse::<usize>().ok()?)?, rest),
            None => items.get(name.parse::<usize>().ok()?).map(Cow::Borrowed),
        },
        Value::String(text) => Some(Cow::Owned(find_within(&parse_structure(text)?, name)?.into_owned())),
        _ => None,
    }
}

/// Parses a cell that holds a JSON object or list as text.
pub(super) fn parse_structure(text: &str) -> Option<Value> {
    let text = text.trim();
    if text.starts_with(['{', '[']) { crate::wire::parse_leniently(text.as_bytes()).ok() } else { None }
}

/// Whether `name` stands for the column `key`, or for something within it.
pub(super) fn refers_to(name: &str, key: &str) -> bool {
    let ends = name.match_indices('.').map(|(index, _)| index).chain([name.len()]);
    ends.map(|end| &name[..end]).any(|start| start == key || is_alike(key, start))
}

/// Whether two names differ only in case or punctuation. Names that are all punctuation are not alike.
fn is_alike(key: &str, name: &str) -> bool {
    is_same_name(key, name) && name.contains(char::is_alphanumeric)
}
