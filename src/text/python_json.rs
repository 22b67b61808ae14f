//! The `tojson` filter of chat templates, which writes JSON as Python's `json.dumps` does.
//!
//! Jinja's own filter of that name escapes HTML, so `transformers` replaces it too.

use std::fmt::Write;

use minijinja::{Error, ErrorKind, Value, value::Kwargs};
use serde_json::Value as Json;

const MAX_INDENT_SPACES: usize = 64;

/// The options of `json.dumps` that `transformers` passes on.
struct DumpsOptions {
    ensure_ascii: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
}

/// Implements the filter. As in `transformers`, its first positional argument is `ensure_ascii`.
pub(super) fn to_json(value: &Value, ensure_ascii: Option<Value>, kwargs: Kwargs) -> Result<String, Error> {
    let options = DumpsOptions::from_arguments(ensure_ascii, &kwargs)?;
    let mut json =
        serde_json::to_value(value).map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
    if options.sort_keys {
        json.sort_all_objects();
    }

    let mut out = String::new();
    options.write_value(&json, 0, &mut out);
    Ok(out)
}

impl DumpsOptions {
    fn from_arguments(positional_ensure_ascii: Option<Value>, kwargs: &Kwargs) -> Result<Self, Error> {
        // An argument that is `none` counts as not given.
        let argument = |name| kwargs.get::<Option<Value>>(name).map(|value| value.filter(|value| !value.is_none()));

        let indent = argument("indent")?.map(|indent| match indent.as_str() {
            Some(text) => text.to_owned(),
            None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT_SPACES)),
        });

        let mut item_separator = String::from(if indent.is_some() { "," } else { ", " });
        let mut key_separator = String::from(": ");
        if let Some(separators) = argument("separators")? {
            item_separator = separators.get_item_by_index(0)?.to_string();
            key_separator = separators.get_item_by_index(1)?.to_string();
        }

        let ensure_ascii = argument("ensure_ascii")?.or(positional_ensure_ascii).is_some_and(|flag| flag.is_true());
        let sort_keys = argument("sort_keys")?.is_some_and(|flag| flag.is_true());
        kwargs.assert_all_used()?;
        Ok(Self { ensure_ascii, indent, item_separator, key_separator, sort_keys })
    }

    fn write_value(&self, value: &Json, depth: usize, out: &mut String) {
        match value {
            Json::Array(items) => {
                let members = items.iter().map(|item| (None, item));
                self.write_container(['[', ']'], members, depth, out);
            }
            Json::Object(fields) => {
                let members = fields.iter().map(|(key, item)| (Some(key.as_str()), item));
                self.write_container(['{', '}'], members, depth, out);
            }
            Json::String(text) => self.write_string(text, out),
            Json::Number(number) if number.is_f64() => out.push_str(&format_float(number.as_f64().unwrap_or_default())),
            other => out.push_str(&other.to_string()),
        }
    }

    /// Writes an array or an object. Each member is a value, with its key if it is in an object.
    fn write_container<'a>(
        &self,
        [open, close]: [char; 2],
        members: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Json)>,
        depth: usize,
        out: &mut String,
    ) {
        let is_empty = members.len() == 0;
        out.push(open);
        for (index, (key, value)) in members.enumerate() {
            if index > 0 {
                out.push_str(&self.item_separator);
            }
            self.write_line_break(depth + 1, out);
            if let Some(key) = key {
                self.write_string(key, out);
                out.push_str(&self.key_separator);
            }
            self.write_value(value, depth + 1, out);
        }
        if !is_empty {
            self.write_line_break(depth, out);
        }
        out.push(close);
    }

    /// Starts an indented line. Without `indent`, everything stays on one line.
    fn write_line_break(&self, depth: usize, out: &mut String) {
        if let Some(indent) = &self.indent {
            out.push('\n');
            out.push_str(&indent.repeat(depth));
        }
    }

    fn write_string(&self, text: &str, out: &mut String) {
        let quoted = Json::from(text).to_string();
        for character in quoted.chars() {
            if self.ensure_ascii && character > '~' {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(out, "\\u{unit:04x}");
                }
            } else {
                out.push(character);
            }
        }
    }
}

/// Formats a float as Python does.
///
/// Rust switches to an exponent at the same magnitudes, but writes the exponent without a plus sign or padding.
fn format_float(value: f64) -> String {
    let text = format!("{value:?}");
    if let Some((digits, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        return format!("{digits}e{exponent:+03}");
    }
    text
}
