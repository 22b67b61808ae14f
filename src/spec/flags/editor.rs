//! Changes a spec's document for a flag, and refuses a change that `--set` or the variants would undo.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    document::{Document, parse_override_key},
    error::{Error, Result},
    spec::variant_edits::edits_of,
};

/// A spec that has not been validated yet. Every `key` is a dotted path.
pub(super) struct Editor<'a> {
    pub document: &'a mut Document,
}

impl Editor<'_> {
    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.document.value_at(key)?.as_str()
    }

    /// Returns the `kind` that the file gives a section, whatever `--set` has made of it.
    pub fn kind_in_file(&self, section: &str) -> Option<&str> {
        self.document.value_before_overrides(section)["kind"].as_str()
    }

    /// Sets the key that `flag` is short for.
    pub fn set(&mut self, flag: &'static str, key: &str, value: Value) -> Result<()> {
        if self.document.is_from_override(key) {
            return Err(Error::input(format!("`{flag}` and `--set` both change {key}")).fix("keep one of the two"));
        }
        if self.is_set_by_every_variant(key) {
            return Err(Error::input(format!("`{flag}` would have no effect, as every variant sets its own {key}"))
                .fix("remove the flag, or run without the variants: `--set variants=null`"));
        }
        self.document.set_from_flag(flag, key, value);
        Ok(())
    }

    /// Gives a section the `kind` that `flag` needs.
    pub fn set_kind(&mut self, flag: &'static str, section: &str, kind: &str) -> Result<()> {
        let key = format!("{section}.kind");
        if self.text_at(&key) != Some(kind) {
            self.remove_rival(flag, &key)?;
            self.document.set_from_flag(flag, &key, kind.into());
        }
        Ok(())
    }

    /// Removes a key that cannot go with `flag`. It is an error if `--set` gave that key.
    pub fn remove_rival(&mut self, flag: &str, key: &str) -> Result<()> {
        if self.document.value_at(key).is_some() && self.document.is_from_override(key) {
            return Err(Error::input(format!("`{flag}` cannot go with the {key} that `--set` gives"))
                .fix("keep one of the two"));
        }
        self.document.remove(key);
        Ok(())
    }

    /// Removes a key, unless `--set` gave it.
    pub fn remove_from_file(&mut self, key: &str) {
        if !self.document.is_from_override(key) {
            self.document.remove(key);
        }
    }

    /// Removes the keys of a section, but for those that `--set` gave.
    pub fn clear_section(&mut self, section: &str) {
        let entries = self.document.value_at(section).and_then(Value::as_object);
        let keys: Vec<String> = entries.into_iter().flatten().map(|(key, _)| format!("{section}.{key}")).collect();
        for key in keys {
            self.remove_from_file(&key);
        }
    }

    fn is_set_by_every_variant(&self, key: &str) -> bool {
        let Some(variants) = self.document.value_at("variants").and_then(Value::as_object) else { return false };
        let path = parse_override_key(key);
        let sets_key = |name, body| edits_of(name, body).iter().any(|edit| path.starts_with(&edit.path));
        !variants.is_empty() && variants.iter().all(|(name, body)| sets_key(name, body))
    }
}

/// Returns a single item as it is, and several as a list.
pub(super) fn one_or_many<T: Serialize>(items: &[T]) -> Value {
    match items {
        [item] => json!(item),
        _ => json!(items),
    }
}
