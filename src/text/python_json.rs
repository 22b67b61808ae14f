//! The `tojson` filter of chat templates, which is Python's `json.dumps`. Jinja's own filter escapes HTML.

use std::fmt::Write;

use minijinja::{Error, Value, value::Kwargs};
use serde_json::Value as Json;

use super::template::invalid;

const WIDEST_INDENT: usize = 64;

/// The options of `json.dumps` that `transformers` passes on.
struct Style {
    ensure_ascii: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
}

/// In `transformers`, the first positional argument is `ensure_ascii`.
pub(super) fn to_json(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name).map(|value| value.filter(|value| !value.is_none()));
    let indent = option("indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.to_owned(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(WIDEST_INDENT)),
    });
    let (item_separator, key_separator) = match option("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let style = Style {
        ensure_ascii: option("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true()),
        indent,
        item_separator,
        key_separator,
        sort_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
    };
    options.assert_all_used()?;

    let mut json = serde_json::to_value(value).map_err(|error| invalid(error.to_string()))?;
    if style.sort_keys {
        json.sort_all_objects();
    }
    let mut out = String::new();
    style.write(&json, 0, &mut out);
    Ok(out)
}

/// A float as Python writes it. Rust changes to an exponent at the same sizes, but gives it no sign or padding.
fn float(value: f64) -> String {
    let text = format!("{value:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

impl Style {
    fn write(&self, value: &Json, depth: usize, out: &mut String) {
        match value {
            Json::Array(items) => self.write_members(['[', ']'], items.iter().map(|item| (None, item)), depth, out),
            Json::Object(fields) => {
                self.write_members(['{', '}'], fields.iter().map(|(key, item)| (Some(&**key), item)), depth, out);
            }
            Json::String(text) => self.write_text(text, out),
            Json::Number(number) if number.is_f64() => out.push_str(&float(number.as_f64().unwrap_or_default())),
            other => out.push_str(&other.to_string()),
        }
    }

    fn write_members<'a>(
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
            self.start_line(depth + 1, out);
            if let Some(key) = key {
                self.write_text(key, out);
                out.push_str(&self.key_separator);
            }
            self.write(value, depth + 1, out);
        }
        if !is_empty {
            self.start_line(depth, out);
        }
        out.push(close);
    }

    fn start_line(&self, depth: usize, out: &mut String) {
        if let Some(indent) = &self.indent {
            out.push('\n');
            out.push_str(&indent.repeat(depth));
        }
    }

    fn write_text(&self, text: &str, out: &mut String) {
        for character in Json::from(text).to_string().chars() {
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
