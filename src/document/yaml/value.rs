//! Parses YAML text into a JSON value, and writes a JSON value as YAML.

use serde_json::Value;
use serde_yaml::Value as YamlValue;

use super::{anchors, error::ParseError, outline::Outline, recount, size};
use crate::document::limits;

/// Checks `text` against the size limits, parses it, and applies its `<<` merge keys.
pub(in crate::document) fn parse(text: &str) -> Result<Value, ParseError> {
    limits::check_raw_text(text).map_err(|limit| ParseError::over_limit(limit, None))?;
    let outline = Outline::parse(text);
    size::check(&outline)?;
    recount::check(text)?;
    anchors::check(text, &outline)?;
    let mut yaml: YamlValue = serde_yaml::from_str(text)?;
    yaml.apply_merge()?;
    Ok(to_json(yaml))
}

pub(crate) fn write(value: &Value) -> String {
    serde_yaml::to_string(value).expect("any JSON value is YAML too")
}

/// Converts a YAML value. What JSON cannot hold becomes text, which the schema then refuses where it wants a number.
fn to_json(yaml: YamlValue) -> Value {
    match yaml {
        YamlValue::Null => Value::Null,
        YamlValue::Bool(boolean) => boolean.into(),
        YamlValue::Number(number) if number.is_nan() || number.is_infinite() => number.to_string().into(),
        YamlValue::Number(number) => serde_json::to_value(number).unwrap_or_default(),
        YamlValue::String(text) => text.into(),
        YamlValue::Sequence(items) => items.into_iter().map(to_json).collect(),
        YamlValue::Mapping(entries) => {
            entries.into_iter().map(|(key, value)| (to_json_key(key), to_json(value))).collect()
        }
        // `!Manual 0` is how serde writes `{Manual: 0}`.
        YamlValue::Tagged(tagged) => {
            let variant = tagged.tag.to_string().replacen('!', "", 1);
            Value::from_iter([(variant, to_json(tagged.value))])
        }
    }
}

fn to_json_key(key: YamlValue) -> String {
    match to_json(key) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
