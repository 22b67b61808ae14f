//! Registers the secrets in a launched server's command and environment, so that no file or message shows them.

use super::{command::LaunchCommand, definition::Vars, placeholders::names_in};
use crate::secrets::{self, is_secret_name, words_of};

/// Registers each value whose flag, environment variable or var has the name of a secret.
pub(in crate::spec) fn register_secrets(command: &LaunchCommand, vars: &Vars) {
    for (name, value) in &command.env {
        register_if_secret(name, value);
    }
    for (name, values) in vars {
        values.as_slice().iter().for_each(|value| register_if_secret(name, &value.0));
    }
    for (index, argument) in command.arguments.iter().enumerate() {
        match (argument.split_once('='), command.arguments.get(index + 1)) {
            (Some((name, value)), _) if is_one_word(name) => register_if_secret(name, value),
            (None, Some(next)) if argument.starts_with('-') && !next.starts_with("--") => {
                register_if_secret(argument, next);
            }
            _ => {}
        }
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
