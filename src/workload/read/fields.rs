//! Looks up the fields of a row by name, whatever their case and punctuation.

use serde_json::{Map, Value};

use super::{row::token_count, row_error::RowError};

pub(super) type JsonObject = Map<String, Value>;

/// Returns a field's name in lower case, without spaces or punctuation.
pub(super) fn normalize_name(name: &str) -> String {
    normalized_chars(name).collect()
}

/// Whether two names are equal once they are normalized.
pub(super) fn is_same_name(a: &str, b: &str) -> bool {
    normalized_chars(a).eq(normalized_chars(b))
}

/// Yields the characters of a name's normalized form, without allocating.
pub(super) fn normalized_chars(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The fields of a row that have not been used yet, in their order. A null counts as a missing field.
///
/// Readers take out the fields that they use, so those that remain can be reported as ignored.
pub(super) struct RowFields {
    fields: Vec<(String, Value)>,
}

impl RowFields {
    pub fn new(object: JsonObject) -> Self {
        Self { fields: object.into_iter().filter(|(_, value)| !value.is_null()).collect() }
    }

    /// Finds the field with exactly this name, or else the first one whose normalized name is the same.
    fn index_of(&self, name: &str) -> Option<usize> {
        let exact = self.names().position(|written| written == name);
        exact.or_else(|| self.names().position(|written| is_same_name(written, name)))
    }

    /// Returns the names of the remaining fields, as the file writes them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| name.as_str())
    }

    pub fn into_names(self) -> impl Iterator<Item = String> {
        self.fields.into_iter().map(|(name, _)| name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.index_of(name).is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        let (_, value) = &self.fields[self.index_of(name)?];
        Some(value)
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        let (_, value) = self.fields.remove(self.index_of(name)?);
        Some(value)
    }

    /// Takes a field that must be a string, a number or a boolean, and returns it as text.
    pub fn take_text(&mut self, name: &str) -> Result<Option<String>, RowError> {
        let Some(value) = self.take(name) else { return Ok(None) };
        match as_text(&value) {
            Some(text) => Ok(Some(text)),
            None => Err(RowError::new(format!("`{name}` is not text"), "write it as a JSON string")),
        }
    }

    pub fn take_list(&mut self, name: &str) -> Result<Option<Vec<Value>>, RowError> {
        match self.take(name) {
            Some(Value::Array(items)) => Ok(Some(items)),
            Some(_) => Err(RowError::new(format!("`{name}` is not a list"), "write it as a JSON array")),
            None => Ok(None),
        }
    }

    /// Takes the first of `names` that the row has, which must be a count of tokens.
    pub fn take_token_count(&mut self, names: &[&str]) -> Result<Option<u32>, RowError> {
        for name in names {
            if let Some(value) = self.take(name) {
                return token_count(&format!("`{name}`"), &value, as_number(&value)).map(Some);
            }
        }
        Ok(None)
    }

    pub fn push(&mut self, name: &str, value: Value) {
        self.fields.push((name.into(), value));
    }

    /// Adds fields before the present ones, so that they are found first.
    pub fn prepend(&mut self, other: Self) {
        self.fields.splice(0..0, other.fields);
    }

    pub fn append(&mut self, other: Self) {
        self.fields.extend(other.fields);
    }
}

/// Returns a string, a number or a boolean as text.
pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Returns a finite number, which may be written as a string.
pub(super) fn as_number(value: &Value) -> Option<f64> {
    let number: f64 = match value {
        Value::String(text) => text.trim().parse().ok()?,
        _ => value.as_f64()?,
    };
    number.is_finite().then_some(number)
}
