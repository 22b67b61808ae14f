//! Turns arguments that stand in `<parameter=NAME>` tags into the text of a JSON object, while they are streamed.

use serde_json::{Value, json};

use super::{
    fields::Tool,
    json_arguments::ArgumentsProgress,
    markers::{length_before_partial, remove_leading_space, take_front},
    schema::check_schema,
};

pub(super) const PARAMETER_START: &str = "<parameter=";
pub(super) const PARAMETER_END: &str = "</parameter>";
pub(super) const PARAMETER_END_ON_NEW_LINE: &str = "\n</parameter>";
const FUNCTION_END: &str = "</function>";

/// How the value of a parameter is written, which only its schema tells.
#[derive(Clone, Copy, PartialEq)]
enum ValueSyntax {
    /// The value is a string without quotes.
    Text,
    /// The value is such a string, or the word for null.
    TextOrNull,
    /// The value is JSON if it can be read as that, and otherwise a string without quotes.
    JsonOrText,
    /// The grammar holds the value to JSON. Its strings may have the end tag in them, though not on a new line.
    Json,
}

#[derive(Default)]
pub(super) struct XmlArguments {
    has_parameter: bool,
    /// The syntax of the value that is being read, if one is.
    value_syntax: Option<ValueSyntax>,
}

impl XmlArguments {
    /// Takes what it can from `pending`, and adds it to `arguments` as JSON.
    pub fn read(&mut self, tool: &Tool, pending: &mut String, arguments: &mut String) -> ArgumentsProgress {
        loop {
            if let Some(syntax) = self.value_syntax {
                if read_value(syntax, pending, arguments) == ArgumentsProgress::Partial {
                    return ArgumentsProgress::Partial;
                }
                self.value_syntax = None;
            }
            remove_leading_space(pending);
            if pending.starts_with(FUNCTION_END) {
                *arguments += if self.has_parameter { "}" } else { "{}" };
                return ArgumentsProgress::Complete;
            }
            let Some((tag, rest)) = pending.split_once(">\n") else { return ArgumentsProgress::Partial };
            let name = tag.strip_prefix(PARAMETER_START).unwrap_or(tag);
            let syntax = value_syntax(tool, name);
            let separator = if self.has_parameter { ", " } else { "{" };
            let quote = if syntax == ValueSyntax::Text { "\"" } else { "" };
            *arguments += &format!("{separator}{}: {quote}", json!(name));
            *pending = rest.into();
            self.has_parameter = true;
            self.value_syntax = Some(syntax);
        }
    }
}

/// Returns whether the grammar can hold a string without quotes to a checked schema. Other values are written as JSON.
pub(super) fn is_enforced_as_text(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object().filter(|_| schema["type"] == "string") else { return false };
    if let Some(choices) = schema["enum"].as_array() {
        let is_plain = |text: &str| !text.contains(PARAMETER_END) && !text.contains(char::is_control);
        let are_plain = choices.iter().all(|choice| choice.as_str().is_some_and(is_plain));
        return keywords.len() == 2 && !choices.is_empty() && are_plain;
    }
    let is_length = |keyword: &str, value: &Value| matches!(keyword, "minLength" | "maxLength") && value.is_u64();
    keywords.iter().all(|(keyword, value)| keyword == "type" || is_length(keyword, value))
}

fn value_syntax(tool: &Tool, name: &str) -> ValueSyntax {
    let schema = &tool.parameters["properties"][name];
    if tool.is_strict {
        // The grammar was written from the schema without its annotations.
        let is_text = check_schema(schema).is_ok_and(|checked| is_enforced_as_text(&checked.keywords.into()));
        return if is_text { ValueSyntax::Text } else { ValueSyntax::Json };
    }
    let alternatives = schema["anyOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice);
    let mut types = Vec::new();
    for alternative in alternatives {
        match &alternative["type"] {
            Value::Array(names) => types.extend(names.iter().map(Value::as_str)),
            name => types.push(name.as_str()),
        }
    }
    types.sort_unstable();
    match types[..] {
        [Some("string")] => ValueSyntax::Text,
        [Some("null"), Some("string")] => ValueSyntax::TextOrNull,
        _ => ValueSyntax::JsonOrText,
    }
}

/// A text is passed on as it comes. Any other value waits for its end tag.
fn read_value(syntax: ValueSyntax, pending: &mut String, arguments: &mut String) -> ArgumentsProgress {
    let end_tag = if syntax == ValueSyntax::Json { PARAMETER_END_ON_NEW_LINE } else { PARAMETER_END };
    let Some((value, rest)) = pending.split_once(end_tag) else {
        if syntax == ValueSyntax::Text {
            let before_new_line = length_before_partial(pending, PARAMETER_END_ON_NEW_LINE);
            let safe_length = before_new_line.min(length_before_partial(pending, PARAMETER_END));
            *arguments += &escaped(&take_front(pending, safe_length));
        }
        return ArgumentsProgress::Partial;
    };
    let value = value.strip_suffix('\n').unwrap_or(value);
    // A chat template writes the values of earlier calls as Python does, and models imitate that.
    *arguments += &match (syntax, value.trim()) {
        (ValueSyntax::Text, _) => escaped(value) + "\"",
        (_, "null" | "None") => "null".into(),
        (ValueSyntax::JsonOrText, word @ ("True" | "False")) => word.to_lowercase(),
        (ValueSyntax::Json, text) => text.into(),
        (ValueSyntax::JsonOrText, text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => text.into(),
        _ => json!(value).to_string(),
    };
    *pending = rest.into();
    ArgumentsProgress::Complete
}

/// Returns a text as it stands between the quotes of a JSON string.
fn escaped(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].into()
}
