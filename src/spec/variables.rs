//! `${VAR}` and `${VAR:-default}`.
//!
//! A reference is swapped for a placeholder of the same length before the YAML is parsed, and filled
//! in afterwards. So it may stand anywhere, positions stay true, comments ask for nothing, and a
//! variable's text can never change the shape of the document.

use serde_json::Value;

use super::{
    limits::{Excess, MOST_VALUES},
    problem::{Keys, Problem},
    yaml,
};
use crate::{digest, secrets};

/// What a variable puts under one of these keys may be a secret. `datasets` is the body of a catalog file.
const SECRET_KEYS: [&str; 4] = ["url", "headers", "extra_body", "datasets"];
/// Only an inline catalog has keys under this one. Otherwise it is the path of a file.
const INLINE_CATALOG: &str = "catalog";
/// The name under which a key is registered, if the key itself came from a variable.
const MAP_KEY: &str = "<key>";

/// Placeholders are made of private-use characters: one that numbers the reference, then filler.
const FIRST: u32 = 0x10_0000;
const FILLER: char = '\u{10fffd}';

#[derive(Default)]
pub(super) struct References {
    /// What stood between the braces.
    bodies: Vec<String>,
}

/// A text with its references filled in.
#[derive(Default)]
struct Expansion {
    text: String,
    /// The text as a saved spec writes it, with a reference for each value that came from the environment.
    template: String,
    /// The name and value of each variable that was set.
    variables: Vec<(String, String)>,
}

/// The result of filling in a document.
#[derive(Default)]
pub(super) struct Filled {
    pub problems: Vec<Problem>,
    /// Values that were one reference and read as a number or a flag, with their text.
    pub loose: Vec<(Keys, String)>,
    /// How many values came from variables.
    values: usize,
    /// The first limit that the variables took the document past, which ends the filling.
    pub excess: Option<Excess>,
}

impl References {
    /// `text` with placeholders. `$${` stands for a literal `${`.
    pub fn hide(&mut self, text: &str) -> String {
        let (mut hidden, mut rest) = (String::with_capacity(text.len()), text);
        // What is left of the text at the next `}` or line break. It is kept, as many `${` may share it.
        let mut left = usize::MAX;
        while let Some(start) = rest.find("${") {
            let after = &rest[start + 2..];
            if left > after.len() {
                left = after.find(['}', '\n']).map_or(0, |end| after.len() - end);
            }
            let end = Some(after.len() - left).filter(|&end| after[end..].starts_with('}'));
            let number = char::from_u32(FIRST + self.bodies.len() as u32).filter(|&number| number < FILLER);
            match (rest[..start].strip_suffix('$'), end.zip(number)) {
                (Some(before), _) => {
                    hidden.extend([before, "$", &FILLER.to_string(), "{"]);
                    rest = after;
                }
                (None, Some((end, number))) => {
                    hidden += &rest[..start];
                    hidden.push(number);
                    hidden.extend(std::iter::repeat_n(FILLER, after[..end].chars().count() + 2));
                    self.bodies.push(after[..end].into());
                    rest = &after[end + 1..];
                }
                (None, None) => {
                    hidden += &rest[..start + 2];
                    rest = after;
                }
            }
        }
        hidden + rest
    }

    pub fn fill(&self, value: &mut Value, lookup: &dyn Fn(&str) -> Option<String>) -> Filled {
        let mut filled = Filled::default();
        self.walk(value, &mut Vec::new(), lookup, &mut filled);
        filled
    }

    fn walk(&self, value: &mut Value, path: &mut Keys, lookup: &dyn Fn(&str) -> Option<String>, filled: &mut Filled) {
        if filled.excess.is_some() {
            return;
        }
        let mut expand = |text: &str, path: &Keys| {
            self.expand(text, lookup)
                .map_err(|(message, fix)| filled.problems.push(Problem::at(path.clone(), message, fix)))
                .ok()
        };
        let children: Vec<(String, &mut Value)> = match value {
            Value::String(text) => {
                let whole = text.chars().filter(|&c| c != FILLER).map(|c| self.body(c).is_some()).eq([true]);
                let Some(expansion) = expand(text, path) else { return };
                let expanded = expansion.text.clone();
                *value = match whole.then(|| yaml::parse(&expanded)) {
                    Some(Ok(typed @ (Value::Number(_) | Value::Bool(_)))) => {
                        filled.loose.push((path.clone(), expanded));
                        typed
                    }
                    Some(Ok(list @ Value::Array(_))) if expanded.starts_with('[') => {
                        filled.values += values_in(&list);
                        filled.excess = (filled.values > MOST_VALUES).then_some(Excess::Values);
                        filled.loose.push((path.clone(), expanded));
                        list
                    }
                    Some(Err(error)) if expanded.starts_with('[') => {
                        filled.excess = error.excess;
                        expanded.into()
                    }
                    _ => expanded.into(),
                };
                expansion.register_secrets(path, value);
                return;
            }
            Value::Array(items) => {
                items.iter_mut().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
            }
            Value::Object(entries) => {
                for (key, value) in std::mem::take(entries) {
                    let Some(expansion) = expand(&key, path) else {
                        entries.insert(key, value);
                        continue;
                    };
                    let own_path = [&path[..], &[MAP_KEY.into()]].concat();
                    expansion.register_secrets(&own_path, &expansion.text.as_str().into());
                    entries.insert(expansion.text, value);
                }
                entries.iter_mut().map(|(key, value)| (key.clone(), value)).collect()
            }
            _ => return,
        };
        for (key, child) in children {
            path.push(key);
            self.walk(child, path, lookup, filled);
            path.pop();
        }
    }

    fn body(&self, c: char) -> Option<&str> {
        self.bodies.get(u32::from(c).checked_sub(FIRST)? as usize).map(String::as_str)
    }

    fn expand(&self, text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Result<Expansion, (String, String)> {
        let mut expansion = Expansion::default();
        let mut literal = String::new();
        for c in text.chars().filter(|&c| c != FILLER) {
            let Some(body) = self.body(c) else {
                literal.push(c);
                continue;
            };
            let (name, default) = body.split_once(":-").map_or((body, None), |(name, default)| (name, Some(default)));
            if !is_name(name) {
                return Err((
                    "this is not a variable reference".into(),
                    "write `${NAME}` or `${NAME:-default}`; `$${` is a literal `${`".into(),
                ));
            }
            match (lookup(name).filter(|value| !value.is_empty() || default.is_none()), default) {
                (Some(value), _) => {
                    expansion.push_literal(&std::mem::take(&mut literal));
                    expansion.push_variable(name, value);
                }
                (None, Some(default)) => literal += default,
                (None, None) => {
                    return Err((
                        format!("the environment variable {name} is not set"),
                        format!("set it, or give a default: `${{{name}:-default}}`"),
                    ));
                }
            }
        }
        expansion.push_literal(&literal);
        Ok(expansion)
    }
}

impl Expansion {
    fn push_literal(&mut self, literal: &str) {
        self.text += literal;
        self.template += &literal.replace("${", "$${");
    }

    fn push_variable(&mut self, name: &str, value: String) {
        self.text += &value;
        self.template += &format!("${{{name}}}");
        self.variables.push((name.into(), value));
    }

    fn register_secrets(&self, path: &Keys, value: &Value) {
        // A variant may write its path as one dotted key.
        let keys: Vec<&str> = path.iter().flat_map(|key| key.split('.')).collect();
        let is_in_catalog = keys.split_last().is_some_and(|(_, parents)| parents.contains(&INLINE_CATALOG));
        if self.variables.is_empty() || !(is_in_catalog || keys.iter().any(|key| SECRET_KEYS.contains(key))) {
            return;
        }
        for (name, value) in &self.variables {
            secrets::add_variable(name, value);
        }
        secrets::add_setting(keys.last().unwrap_or(&""), value, &self.template);
    }
}

fn values_in(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(values_in).sum::<usize>(),
        Value::Object(entries) => entries.values().map(|value| 1 + values_in(value)).sum(),
        _ => 0,
    }
}

pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Makes every text in `value` read back as itself.
pub(super) fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => items.iter_mut().for_each(escape),
        Value::Object(entries) => {
            *entries =
                std::mem::take(entries).into_iter().map(|(key, value)| (key.replace("${", "$${"), value)).collect();
            entries.values_mut().for_each(escape);
        }
        _ => {}
    }
}

/// Like `escape`, for the setting called `key`. Each secret in it becomes the references that it was made from.
pub(crate) fn restore_references(key: &str, value: &mut Value) {
    if let Some(template) = secrets::template_of(key.rsplit('.').next().unwrap_or(key), value) {
        *value = with_keys_as_references(&template).into();
        return;
    }
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                restore_references(&index.to_string(), item);
            }
        }
        Value::Object(entries) => {
            *entries = std::mem::take(entries)
                .into_iter()
                .map(|(key, mut value)| {
                    restore_references(&key, &mut value);
                    let template = secrets::template_of(MAP_KEY, &key.as_str().into());
                    (template.unwrap_or_else(|| key.replace("${", "$${")), value)
                })
                .collect();
        }
        Value::String(url) if key.ends_with("url") => *url = with_keys_as_references(&url.replace("${", "$${")),
        // A server may name its model after a part of its address.
        Value::String(model) if key == "model" => *model = secrets::hide(&model.replace("${", "$${")),
        text => escape(text),
    }
}

/// A URL with a variable to be set again in place of its credentials and of its query.
fn with_keys_as_references(url: &str) -> String {
    let mut saved = url.to_owned();
    for range in secrets::keys_in_urls(url).into_iter().rev().filter(|range| !has_only_references(&url[range.clone()]))
    {
        // The name follows from the rest of the URL, so each URL has its own.
        let rest = [&url[..range.start], &url[range.end..]].map(secrets::hide).concat();
        let name = digest::of_bytes(rest.as_bytes())[..6].to_uppercase();
        saved.replace_range(range, &format!("${{INFERLAB_URL_KEY_{name}}}"));
    }
    saved
}

/// Whether each value in a URL's query or credentials is a `${VAR}`, so that none is a key in writing.
fn has_only_references(part: &str) -> bool {
    let mut values = part.split(['&', ':']).map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    values.all(|value| value.starts_with("${") && value.ends_with('}'))
}
