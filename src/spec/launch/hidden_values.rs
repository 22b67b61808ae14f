//! Registers the secrets in a launched server's command and environment, so that no file or message shows them.

use serde_json::Value;

use super::{command::LaunchCommand, definition::Vars, placeholders::names_in};
use crate::secrets::{self, is_secret_name, words_of};

/// Registers each value whose flag, environment variable, var or JSON key has the name of a secret.
pub(in crate::spec) fn register_secrets(command: &LaunchCommand, vars: &Vars) {
    for (name, value) in &command.env {
        register_if_secret(name, value);
    }
    for (name, values) in vars {
        values.as_slice().iter().for_each(|value| register_if_secret(name, &value.0));
    }
    register_flag_values(&Vec::from_iter(command.arguments.iter().map(String::as_str)));
    for text in command.arguments.iter().chain(command.env.values()) {
        let json_text = text.find('{').map_or("", |start| &text[start..]);
        match serde_json::from_str(json_text) {
            Ok(json) => register_json_values("", &json),
            // An argument may be a whole command for a shell or for `ssh`.
            Err(_) if !is_one_word(text) => {
                register_flag_values(&Vec::from_iter(
                    text.split_whitespace().map(|word| word.trim_matches(['"', '\''])),
                ));
            }
            Err(_) => {}
        }
    }
}

fn register_flag_values(arguments: &[&str]) {
    for (index, argument) in arguments.iter().enumerate() {
        match (argument.split_once('='), &arguments[index + 1..]) {
            (Some((name, value)), _) if is_one_word(name) => register_if_secret(name, value),
            (None, [first, later @ ..]) if argument.starts_with('-') && !first.starts_with("--") => {
                register_if_secret(argument, first);
                // vLLM takes several keys after this flag.
                if words_of(argument) == ["api", "key"] {
                    let more_keys = later.iter().take_while(|value| !value.starts_with('-'));
                    more_keys.for_each(|value| register_if_secret(argument, value));
                }
            }
            _ => {}
        }
    }
}

fn register_json_values(name: &str, value: &Value) {
    match value {
        Value::String(text) => register_if_secret(name, text),
        Value::Array(items) => items.iter().for_each(|item| register_json_values(name, item)),
        Value::Object(entries) => entries.iter().for_each(|(key, child)| register_json_values(key, child)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn is_one_word(text: &str) -> bool {
    !text.contains(char::is_whitespace)
}

/// A secret that came from no environment variable gets one, which must be set to repeat the run from its saved spec.
fn register_if_secret(name: &str, value: &str) {
    // A placeholder is left only where each variant brings the var, and is no secret itself.
    if !is_secret_name(name) || !names_in(value).is_empty() {
        return;
    }
    let variable = format!("INFERLAB_LAUNCH_{}", words_of(name).join("_").to_uppercase());
    match secrets::number_in_url(&variable, value) {
        1 => secrets::register_variable(&variable, value),
        number => secrets::register_variable(&format!("{variable}_{number}"), value),
    }
}
