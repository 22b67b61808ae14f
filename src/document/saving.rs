//! Prepares values to be saved as a document that reads back the same, with references in place of secrets.

use serde_json::Value;

use super::{
    variables::{MAPPING_KEY_NAME, escape_references},
    yaml,
};
use crate::{digest, secrets};

/// The variable for a URL's key is named with this many hex digits of a digest.
const URL_VARIABLE_DIGITS: usize = 6;

/// Returns YAML that reads back as `value`, even where its text looks like a variable reference.
pub(crate) fn to_yaml(mut value: Value) -> String {
    escape_all(&mut value);
    yaml::write(&value)
}

/// Escapes every key and string in `value`, so that it reads back as itself.
fn escape_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = escape_references(text),
        Value::Array(items) => items.iter_mut().for_each(escape_all),
        Value::Object(entries) => {
            for (key, mut child) in std::mem::take(entries) {
                escape_all(&mut child);
                entries.insert(escape_references(&key), child);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Escapes the `value` of the setting called `key`, and turns each secret in it back into the references it came from.
pub(crate) fn restore_references(key: &str, value: &mut Value) {
    let last_key = key.rsplit('.').next().unwrap_or(key);
    if let Some(template) = secrets::template_of(last_key, value) {
        *value = replace_url_secrets(&template).into();
        return;
    }
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                restore_references(&index.to_string(), item);
                if let Value::String(url) = item
                    && (key.ends_with("url") || last_key == "metrics")
                {
                    *url = replace_url_secrets(url);
                }
            }
        }
        Value::Object(entries) => {
            for (child_key, mut child) in std::mem::take(entries) {
                restore_references(&child_key, &mut child);
                let key_template = secrets::template_of(MAPPING_KEY_NAME, &child_key.as_str().into());
                entries.insert(key_template.unwrap_or_else(|| escape_references(&child_key)), child);
            }
        }
        Value::String(url) if key.ends_with("url") => *url = replace_url_secrets(&escape_references(url)),
        // A server may name its model after a part of its address.
        Value::String(model) if key == "model" => *model = secrets::redact(&escape_references(model)),
        Value::String(text) => *text = escape_references(text),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Puts a reference in place of each secret inside the texts of a command, which [`restore_references`] has escaped.
pub(crate) fn restore_command_references(value: &mut Value) {
    match value {
        Value::String(text) => *text = replace_url_secrets(&secrets::replace_registered(text)),
        Value::Array(items) => items.iter_mut().for_each(restore_command_references),
        Value::Object(entries) => entries.values_mut().for_each(restore_command_references),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Returns `url` with a variable, which the user must set again, in place of its credentials and of its query.
fn replace_url_secrets(url: &str) -> String {
    let mut saved_url = url.to_owned();
    // The ranges are replaced from the end, so that the earlier ones stay valid.
    for range in secrets::secret_ranges_in_urls(url).into_iter().rev() {
        if has_only_references(&url[range.clone()]) {
            continue;
        }
        // The name follows from the rest of the URL. Secrets that the rest does not tell apart are numbered.
        let rest_of_url = secrets::redact(url);
        let mut suffix = digest::of_bytes(rest_of_url.as_bytes())[..URL_VARIABLE_DIGITS].to_uppercase();
        let number = secrets::number_in_url(&rest_of_url, &url[range.clone()]);
        if number > 1 {
            suffix += &format!("_{number}");
        }
        saved_url.replace_range(range, &format!("${{INFERLAB_URL_KEY_{suffix}}}"));
    }
    saved_url
}

/// Returns whether each value in a URL's query or credentials is a `${VAR}`, so that no secret is written out.
fn has_only_references(url_part: &str) -> bool {
    url_part.split(['&', ':']).all(|parameter| {
        let value = parameter.split_once('=').map_or(parameter, |(_, value)| value);
        value.starts_with("${") && value.ends_with('}')
    })
}
