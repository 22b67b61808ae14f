//! Parses `--set KEY=VALUE` overrides, and sets values in a document.

use serde_json::{Map, Value};

use super::{
    key_path::{KeyPath, parse_override_key, to_pointer},
    limits::{ExceededLimit, MAX_DEPTH},
    problem::MAX_SHOWN_KEY_CHARS,
    special_keys::{SWEEP_KEY, is_verbatim},
    yaml::{self, ParseError},
};
use crate::{
    error::{Error, Result},
    text::excerpt,
};

const USAGE: &str = "write KEY=VALUE, such as `load.concurrency=[1,4]`";

/// A change to a document from the command line.
pub(super) struct Override {
    pub path: KeyPath,
    /// The value as it was typed.
    pub text: String,
    pub value: Value,
}

impl Override {
    /// Parses `KEY=VALUE`. The key is dotted, with `gates.0` or `gates[0]` for a list item. The value is YAML.
    pub fn parse(argument: &str) -> Result<Self> {
        let Some((key, text)) = argument.split_once('=') else {
            return Err(Error::input("a `--set` has no `=`").fix(USAGE));
        };
        let mut path = parse_override_key(key);
        if path.iter().any(String::is_empty) {
            return Err(Error::input(format!("--set {key:?}: this is not a key")).fix(USAGE));
        }
        if path.len() > MAX_DEPTH {
            return Err(limit_error(key, ExceededLimit::Depth));
        }
        if path.len() > 1 && path[0] == SWEEP_KEY {
            path = vec![SWEEP_KEY.into(), path[1..].join(".")];
        }
        Ok(Self { path, text: text.into(), value: parse_value(key, text)? })
    }
}

fn parse_value(key: &str, text: &str) -> Result<Value> {
    let is_plain_text = !text.trim_start().starts_with(['[', '{', '"', '\'']);
    match yaml::parse(text) {
        Ok(value @ (Value::Number(_) | Value::Bool(_))) => Ok(value),
        Ok(Value::Null) if matches!(text.trim(), "" | "null" | "~") => Ok(Value::Null),
        // Plain text stays whole, whatever `:` or `#` it holds.
        _ if is_plain_text => Ok(text.into()),
        Ok(value) => Ok(value),
        Err(ParseError { exceeded_limit: Some(limit), .. }) => Err(limit_error(key, limit)),
        Err(error) => {
            let message = format!("--set {key}: the value is not YAML: {}", error.message);
            Err(Error::input(message).fix("close its brackets and quotes"))
        }
    }
}

fn limit_error(key: &str, limit: ExceededLimit) -> Error {
    Error::input(limit.message()).fix(limit.fix()).at(format!("--set {}", excerpt(key, MAX_SHOWN_KEY_CHARS)))
}

/// Sets the value at `path` in `root`, and creates the mappings and list items on the way to it.
///
/// A null removes a key that is there. Any other null is stored, so that a misspelt key is noticed.
pub(super) fn set_value(root: &mut Value, path: &[String], value: &Value) -> Result<()> {
    if value.is_null() && remove_key(root, path).is_some() {
        return Ok(());
    }
    let mut slot = root;
    for key in path {
        if let Value::Array(items) = slot {
            let Some(index) = key.parse::<usize>().ok().filter(|&index| index <= items.len()) else {
                let message = format!("--set {}: the list has no item `{key}`", path.join("."));
                let fix = format!("use an index from 0 to {0}, where {0} adds an item", items.len());
                return Err(Error::input(message).fix(fix));
            };
            if index == items.len() {
                items.push(Value::Null);
            }
            slot = &mut slot[index];
        } else if key == "0" && slot.is_null() {
            *slot = Value::Array(vec![Value::Null]);
            slot = &mut slot[0];
        } else {
            if !slot.is_object() {
                *slot = Map::new().into();
            }
            slot = &mut slot[key];
        }
    }
    *slot = value.clone();
    Ok(())
}

/// Sets the value at `path`, and creates the missing mappings on the way to it.
///
/// Nothing is set under a value that is no mapping. That value stays, so that validation reports it.
pub(super) fn set_in_mappings(root: &mut Value, path: &[String], value: Value) {
    let mut slot = root;
    for key in path {
        if !slot.is_object() && !slot.is_null() {
            return;
        }
        slot = &mut slot[key];
    }
    *slot = value;
}

/// Removes the key at `path` and returns its value, unless a null has a meaning of its own there.
pub(super) fn remove_key(root: &mut Value, path: &[String]) -> Option<Value> {
    let (key, parents) = path.split_last()?;
    if parents.iter().any(|parent| is_verbatim(parent)) {
        return None;
    }
    root.pointer_mut(&to_pointer(parents))?.as_object_mut()?.shift_remove(key)
}
