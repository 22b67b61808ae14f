//! Replaces the secrets in a sweep's spec and in the names of its points by references to variables.

use serde_json::Value;

use crate::{
    document::{restore_command_references, restore_references},
    secrets::is_secret_name,
};

/// The texts under these keys become parts of a command.
const COMMAND_KEYS: [&str; 3] = ["command", "env", "vars"];

/// Hides secrets, and remembers which variable it chose for each one that was written out.
#[derive(Default)]
pub(super) struct SecretValues {
    variables: Vec<ChosenVariable>,
}

struct ChosenVariable {
    /// The start of the variable's name, which follows from that of the header or the field.
    stem: String,
    value: String,
    name: String,
}

impl SecretValues {
    /// Returns the `value` of the setting at a dotted `key`, without its secrets.
    ///
    /// A secret that came from a variable stays that variable. One that was written out becomes a variable.
    pub fn hide(&mut self, key: &str, mut value: Value) -> Value {
        restore_references(key, &mut value);
        self.hide_literals(key, &mut value);
        value
    }

    /// Hides the secrets that were written out, in headers, in `extra_body` and in the command of a launched server.
    fn hide_literals(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::Object(entries) => {
                for (child_key, child) in entries {
                    self.hide_literals(&format!("{key}.{child_key}"), child);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_literals(key, item)),
            Value::Null => {}
            Value::String(_) if key.split('.').any(|part| COMMAND_KEYS.contains(&part)) => {
                restore_command_references(value)
            }
            Value::String(text) if has_reference(text) => {}
            Value::String(_) | Value::Number(_) | Value::Bool(_) => {
                if let Some(stem) = variable_stem(key, value) {
                    *value = format!("${{{}}}", self.variable_for(stem, value.to_string())).into();
                }
            }
        }
    }

    /// Returns the name of the variable for one value. Further values with the same stem are numbered.
    fn variable_for(&mut self, stem: String, value: String) -> String {
        if let Some(known) = self.variables.iter().find(|known| known.stem == stem && known.value == value) {
            return known.name.clone();
        }
        let mut name = stem.clone();
        let mut number = 1;
        while self.variables.iter().any(|known| known.name == name) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        self.variables.push(ChosenVariable { stem, value, name: name.clone() });
        name
    }
}

/// Returns the start of a variable's name if the value at `key` is a secret.
fn variable_stem(key: &str, value: &Value) -> Option<String> {
    let stem = match key.split_once("target.headers.") {
        Some((_, header)) => format!("INFERLAB_HEADER_{header}"),
        None => {
            let (_, path) = key.split_once("extra_body.")?;
            let field = path.rsplit('.').next().filter(|field| value.is_string() && is_secret_name(field))?;
            format!("INFERLAB_BODY_{field}")
        }
    };
    Some(stem.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_"))
}

/// Returns whether a text has a `${VAR}` that is not escaped.
fn has_reference(text: &str) -> bool {
    text.replace("$${", "").contains("${")
}
