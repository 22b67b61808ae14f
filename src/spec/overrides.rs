//! `--set KEY=VALUE`.

use serde_json::{Map, Value};

use super::{
    document::VERBATIM,
    limits::{DEEPEST, Excess},
    problem::{Keys, to_pointer},
    yaml,
};
use crate::{
    error::{Error, Result},
    text::excerpt,
};

/// A change to a document, from outside its file.
pub(super) struct Override {
    pub path: Keys,
    /// The value as it was typed.
    pub text: String,
    pub value: Value,
}

/// The keys of a dotted path.
pub(super) fn keys(dotted: &str) -> Keys {
    dotted.trim().replace('[', ".").replace(']', "").split('.').map(String::from).collect()
}

impl Override {
    /// The key is dotted, with `gates.0` or `gates[0]` for an item. The value is YAML.
    pub fn parse(setting: &str) -> Result<Self> {
        let usage = "write KEY=VALUE, such as `load.concurrency=[1,4]`";
        let (key, text) = setting.split_once('=').ok_or_else(|| Error::input("a `--set` has no `=`").fix(usage))?;
        let path: Keys = keys(key);
        if path.iter().any(String::is_empty) {
            return Err(Error::input(format!("--set {key:?}: this is not a key")).fix(usage));
        }
        let past =
            |excess: Excess| Error::input(excess.cause()).fix(excess.fix()).at(format!("--set {}", excerpt(key, 60)));
        if path.len() > DEEPEST {
            return Err(past(Excess::Depth));
        }
        let value = match yaml::parse(text) {
            Ok(value @ (Value::Number(_) | Value::Bool(_))) => value,
            Ok(Value::Null) if matches!(text.trim(), "" | "null" | "~") => Value::Null,
            // Plain text stays whole, whatever `:` or `#` it holds.
            _ if !text.trim_start().starts_with(['[', '{', '"', '\'']) => text.into(),
            Ok(value) => value,
            Err(yaml::SyntaxError { excess: Some(excess), .. }) => return Err(past(excess)),
            Err(error) => {
                return Err(Error::input(format!("--set {key}: the value is not YAML: {}", error.message))
                    .fix("close its brackets and quotes"));
            }
        };
        Ok(Self { path, text: text.into(), value })
    }

    pub fn apply(&self, document: &mut Value) -> Result<()> {
        // A null removes a key that is there. Any other null is kept, so that a misspelt key is noticed.
        if let Some((key, parents)) = self.path.split_last().filter(|_| self.value.is_null())
            && !parents.iter().any(|parent| VERBATIM.contains(&parent.as_str()))
            && let Some(Value::Object(entries)) = document.pointer_mut(&to_pointer(parents))
            && entries.shift_remove(key).is_some()
        {
            return Ok(());
        }
        let mut place = document;
        for key in &self.path {
            if let Value::Array(items) = place {
                let index = key.parse::<usize>().ok().filter(|&index| index <= items.len()).ok_or_else(|| {
                    Error::input(format!("--set {}: the list has no item `{key}`", self.path.join(".")))
                        .fix(format!("use an index from 0 to {0}, where {0} adds an item", items.len()))
                })?;
                items.resize(items.len().max(index + 1), Value::Null);
                place = &mut place[index];
            } else if key == "0" && place.is_null() {
                *place = Value::Array(vec![Value::Null]);
                place = &mut place[0];
            } else {
                if !place.is_object() {
                    *place = Map::new().into();
                }
                place = &mut place[key];
            }
        }
        *place = self.value.clone();
        Ok(())
    }
}
