//! Replaces the secrets in a sweep's spec and in the names of its points by references to variables.

use serde_json::Value;

use crate::document::{restore_command_references, restore_references};

/// The texts under these keys become parts of a command.
const COMMAND_KEYS: [&str; 3] = ["command", "env", "vars"];

/// Hides secrets, and remembers which variable it chose for each header's value.
#[derive(Default)]
pub(super) struct SecretValues {
    header_variables: Vec<HeaderVariable>,
}

struct HeaderVariable {
    /// The start of the variable's name, which follows from the header's.
    stem: String,
    value: String,
    name: String,
}

impl SecretValues {
    /// Returns the `value` of the setting at a dotted `key`, without its secrets.
    ///
    /// A secret that came from a variable stays that variable. A header's value that did not becomes one.
    pub fn hide(&mut self, key: &str, mut value: Value) -> Value {
        restore_references(key, &mut value);
        self.hide_literals(key, &mut value);
        value
    }

    /// Hides the secrets that were written out, in headers and in the command of a launched server.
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
                if let Some((_, header)) = key.split_once("target.headers.") {
                    *value = format!("${{{}}}", self.variable_for(header, value.to_string())).into();
                }
            }
        }
    }

    /// Returns the name of the variable for one value of a header. Further values of that header are numbered.
    fn variable_for(&mut self, header: &str, value: String) -> String {
        let label = header.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        let stem = format!("INFERLAB_HEADER_{label}");
        if let Some(known) = self.header_variables.iter().find(|known| known.stem == stem && known.value == value) {
            return known.name.clone();
        }
        let mut name = stem.clone();
        let mut number = 1;
        while self.header_variables.iter().any(|known| known.name == name) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        self.header_variables.push(HeaderVariable { stem, value, name: name.clone() });
        name
    }
}

/// Returns whether a text has a `${VAR}` that is not escaped.
fn has_reference(text: &str) -> bool {
    text.replace("$${", "").contains("${")
}
