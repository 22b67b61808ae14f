//! Substitutes environment variables for `${VAR}` and `${VAR:-default}` references.
//!
//! A reference is replaced by a placeholder of the same length before the YAML is parsed, and filled in afterwards. So
//! a reference may stand anywhere, positions stay true, a reference in a comment needs no variable, and a variable's
//! text can never change the structure of the document.

use serde_json::{Map, Value};

use super::{
    key_path::{KeyPath, child_path},
    limits::{ExceededLimit, MAX_VALUES},
    problem::Problem,
    special_keys::{is_command_path, is_secret_variable_path},
    yaml::{self, ParseError},
};
use crate::{secret_names::is_secret_name, secrets};

/// A mapping key that came from a variable is registered with `secrets` under this name.
pub(super) const MAPPING_KEY_NAME: &str = "<key>";

/// A placeholder is made of private-use characters. Its first character is this code plus the reference's index.
const FIRST_MARKER: u32 = 0x10_0000;
/// This character pads a placeholder to the length of its reference.
const FILLER: char = '\u{10fffd}';

/// Returns the value of a variable, if it is set.
pub(super) type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The text that a value was parsed from. It is restored where the schema wants text, so that `007` does not become 7.
#[derive(Clone)]
pub(super) struct OriginalText {
    pub path: KeyPath,
    pub text: String,
}

/// What the substitution of a document's variables found.
#[derive(Default)]
pub(super) struct Substitution {
    pub problems: Vec<Problem>,
    /// The text of each value that was a single reference and was read as a number, a boolean or a list.
    pub original_texts: Vec<OriginalText>,
}

/// The references of one text, which are hidden from the YAML parser.
#[derive(Default)]
pub(super) struct Placeholders {
    /// What stood between the braces of each reference.
    references: Vec<String>,
}

impl Placeholders {
    /// Returns `text` with a placeholder for each reference. `$${` stands for a literal `${`.
    pub fn replace_references(&mut self, text: &str) -> String {
        let mut output = String::with_capacity(text.len());
        let mut cursor = 0;
        // This is the offset of the next `}` or line break. It is kept, because many `${` may share it.
        let mut terminator = 0;
        while let Some(distance) = text[cursor..].find("${") {
            let before = &text[cursor..cursor + distance];
            let body_start = cursor + distance + "${".len();
            cursor = body_start;
            if let Some(before_escape) = before.strip_suffix('$') {
                output.push_str(before_escape);
                output.extend(['$', FILLER, '{']);
                continue;
            }
            output.push_str(before);
            if terminator < body_start {
                terminator = text[body_start..].find(['}', '\n']).map_or(text.len(), |length| body_start + length);
            }
            if text[terminator..].starts_with('}')
                && let Some(marker) = self.next_marker()
            {
                let reference = &text[body_start..terminator];
                // The marker stands for the `$`, and filler for the braces and all between them.
                output.push(marker);
                output.extend(std::iter::repeat_n(FILLER, reference.chars().count() + "{}".len()));
                self.references.push(reference.into());
                cursor = terminator + 1;
            } else {
                output.push_str("${");
            }
        }
        output + &text[cursor..]
    }

    /// Replaces the placeholders in `root` by their variables' values. It stops at the first limit that they exceed.
    pub fn substitute(&self, root: &mut Value, lookup: VariableLookup) -> Result<Substitution, ExceededLimit> {
        let mut substituter =
            Substituter { placeholders: self, lookup, list_values: 0, found: Substitution::default() };
        substituter.substitute_value(root, &mut KeyPath::new())?;
        Ok(substituter.found)
    }

    /// Returns the marker for one more reference, unless the markers are used up.
    fn next_marker(&self) -> Option<char> {
        char::from_u32(FIRST_MARKER + self.references.len() as u32).filter(|&marker| marker < FILLER)
    }

    /// Returns the reference that `character` stands for, if it is a marker.
    fn reference(&self, character: char) -> Option<&str> {
        let index = u32::from(character).checked_sub(FIRST_MARKER)?;
        self.references.get(index as usize).map(String::as_str)
    }

    /// Returns whether `text` is one placeholder and nothing else.
    fn is_single_reference(&self, text: &str) -> bool {
        let mut characters = without_filler(text);
        characters.next().is_some_and(|first| self.reference(first).is_some()) && characters.next().is_none()
    }
}

fn without_filler(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|&character| character != FILLER)
}

/// The state of one walk over a document that fills in its placeholders.
struct Substituter<'a> {
    placeholders: &'a Placeholders,
    lookup: VariableLookup<'a>,
    /// The number of keys and values in the lists that came from variables.
    list_values: usize,
    found: Substitution,
}

impl Substituter<'_> {
    fn substitute_value(&mut self, value: &mut Value, path: &mut KeyPath) -> Result<(), ExceededLimit> {
        match value {
            Value::String(text) => match self.expand(text, path) {
                Ok(expansion) => {
                    *value = if self.placeholders.is_single_reference(text) {
                        self.parse_variable_value(&expansion.text, path)?
                    } else {
                        expansion.text.as_str().into()
                    };
                    expansion.register_secrets(path, value);
                }
                Err(problem) => self.found.problems.push(problem),
            },
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.push(index.to_string());
                    self.substitute_value(item, path)?;
                    path.pop();
                }
            }
            Value::Object(entries) => {
                self.substitute_keys(entries, path);
                for (key, child) in entries {
                    path.push(key.clone());
                    self.substitute_value(child, path)?;
                    path.pop();
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    fn substitute_keys(&mut self, entries: &mut Map<String, Value>, path: &[String]) {
        for (key, value) in std::mem::take(entries) {
            match self.expand(&key, path) {
                Ok(expansion) => {
                    expansion.register_secrets(&child_path(path, MAPPING_KEY_NAME), &expansion.text.as_str().into());
                    entries.insert(expansion.text, value);
                }
                Err(problem) => {
                    self.found.problems.push(problem);
                    entries.insert(key, value);
                }
            }
        }
    }

    /// Reads the text of a reference that is a whole value as a number, a boolean or a list in brackets, if it is one.
    fn parse_variable_value(&mut self, text: &str, path: &[String]) -> Result<Value, ExceededLimit> {
        let is_bracketed = text.starts_with('[');
        let value = match yaml::parse(text) {
            Ok(scalar @ (Value::Number(_) | Value::Bool(_))) => scalar,
            Ok(list @ Value::Array(_)) if is_bracketed => {
                self.list_values += count_values(&list);
                if self.list_values > MAX_VALUES {
                    return Err(ExceededLimit::Values);
                }
                list
            }
            Err(ParseError { exceeded_limit: Some(limit), .. }) if is_bracketed => return Err(limit),
            _ => return Ok(text.into()),
        };
        self.found.original_texts.push(OriginalText { path: path.to_vec(), text: text.into() });
        Ok(value)
    }

    /// Fills in the placeholders of one key or string, which is at `path`.
    fn expand(&self, text: &str, path: &[String]) -> Result<Expansion, Problem> {
        let mut expansion = Expansion::default();
        let mut literal = String::new();
        for character in without_filler(text) {
            let Some(reference) = self.placeholders.reference(character) else {
                literal.push(character);
                continue;
            };
            let (name, default) = match reference.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (reference, None),
            };
            if !is_variable_name(name) {
                let fix = "write `${NAME}` or `${NAME:-default}`; `$${` is a literal `${`";
                return Err(Problem::at_path(path.to_vec(), "this is not a variable reference", fix));
            }
            match ((self.lookup)(name), default) {
                // As in a shell, a default also replaces an empty value.
                (Some(value), Some(default)) if value.is_empty() => literal += default,
                (None, Some(default)) => literal += default,
                (Some(value), _) => {
                    expansion.push_literal(&std::mem::take(&mut literal));
                    expansion.push_variable(name, value);
                }
                (None, None) => {
                    let message = format!("the environment variable {name} is not set");
                    let fix = format!("set it, or give a default: `${{{name}:-default}}`");
                    return Err(Problem::at_path(path.to_vec(), message, fix));
                }
            }
        }
        expansion.push_literal(&literal);
        Ok(expansion)
    }
}

/// A text with its references filled in.
#[derive(Default)]
struct Expansion {
    text: String,
    /// The text as a saved document writes it, with a reference for each value that came from the environment.
    template: String,
    /// The variables in the text that were set.
    variables: Vec<Variable>,
}

struct Variable {
    name: String,
    value: String,
}

impl Expansion {
    fn push_literal(&mut self, literal: &str) {
        self.text += literal;
        self.template += &escape_references(literal);
    }

    fn push_variable(&mut self, name: &str, value: String) {
        self.text += &value;
        self.template += &format!("${{{name}}}");
        self.variables.push(Variable { name: name.into(), value });
    }

    /// Tells `secrets` about the variables and the `value` that they made, if `path` is a place for secrets.
    fn register_secrets(&self, path: &[String], value: &Value) {
        // A variant may write its path as one dotted key.
        let keys: Vec<&str> = path.iter().flat_map(|key| key.split('.')).collect();
        if is_command_path(&keys) {
            // The other variables of a command, such as a model's path, must show in the results.
            for variable in self.variables.iter().filter(|variable| is_secret_name(&variable.name)) {
                secrets::register_variable(&variable.name, &variable.value);
            }
        }
        if self.variables.is_empty() || !is_secret_variable_path(&keys) {
            return;
        }
        for variable in &self.variables {
            secrets::register_variable(&variable.name, &variable.value);
        }
        secrets::register_setting(keys.last().unwrap_or(&""), value, &self.template);
    }
}

/// Counts `value` and all keys and values inside it.
fn count_values(value: &Value) -> usize {
    let descendants = match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(entries) => entries.len() + entries.values().map(count_values).sum::<usize>(),
        _ => 0,
    };
    1 + descendants
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Escapes whatever in `text` would be read as a reference.
pub(super) fn escape_references(text: &str) -> String {
    text.replace("${", "$${")
}
