//! Writes the grammar of arguments that stand in `<parameter=NAME>` tags.

use serde_json::{Map, Value};

use super::{
    fields::{is_plain_name, shown},
    lark::{ANY_TEXT, GrammarWriter, literal},
    schema::CheckedSchema,
    xml_arguments::{PARAMETER_END, PARAMETER_END_ON_NEW_LINE, PARAMETER_START, is_enforced_as_text},
};
use crate::error::{Error, Result};

const DEFINITION_KEYWORDS: [&str; 2] = ["$defs", "definitions"];
/// The grammar has only the declared parameters, and so meets any `additionalProperties`.
const OBJECT_KEYWORDS: [&str; 4] = ["type", "properties", "required", "additionalProperties"];

/// Returns an expression for any number of parameters with any names and values.
pub(super) fn any_parameters(grammar: &mut GrammarWriter) -> Result<String> {
    let value = any_value(grammar)?;
    grammar.rule(&format!(r#"({} /[^<>\n]+>\n/ {value} "\n")*"#, literal(PARAMETER_START)))
}

/// Returns an expression for the parameters of a schema, in the order in which it declares them.
pub(super) fn declared_parameters(grammar: &mut GrammarWriter, schema: &CheckedSchema) -> Result<String> {
    check_form(schema)?;
    let keyword = |name: &str| schema.keywords.get(name).unwrap_or(&Value::Null);
    let required = keyword("required").as_array().map_or(&[][..], Vec::as_slice);
    let is_declared = |name: &&Value| name.as_str().is_some_and(|name| keyword("properties").get(name).is_some());
    if let Some(name) = required.iter().find(|name| !is_declared(name)) {
        let cause = format!("`required` has {}, which is not among the `properties`", shown(&name.to_string()));
        return Err(Error::input(cause).fix("declare it"));
    }

    let mut parameters = vec![literal("")];
    for (name, property) in keyword("properties").as_object().into_iter().flatten() {
        if !is_plain_name(name) {
            return Err(Error::input(format!("{} cannot be the name in a tag", shown(name))).fix("rename it"));
        }
        let start = literal(&format!("{PARAMETER_START}{name}>\n"));
        let value = declared_value(grammar, property, schema)?;
        let repetition = if required.iter().any(|required| required == name) { "" } else { "?" };
        parameters.push(format!(r#"({start} {value} "\n"){repetition}"#));
    }
    grammar.rule(&parameters.join(" "))
}

/// Refuses a schema that cannot be enforced one parameter at a time.
fn check_form(schema: &CheckedSchema) -> Result<()> {
    let is_supported = |keyword: &str| OBJECT_KEYWORDS.contains(&keyword) || DEFINITION_KEYWORDS.contains(&keyword);
    if let Some(keyword) = schema.keywords.keys().find(|keyword| !is_supported(keyword)) {
        let cause = format!("the schema keyword {} at `#` is not supported in this model's calls", shown(keyword));
        return Err(Error::input(cause).fix("list the arguments under `properties`"));
    }
    let is_to_definition =
        |reference: &str| DEFINITION_KEYWORDS.iter().any(|keyword| reference.starts_with(&format!("#/{keyword}/")));
    if let Some(reference) = schema.references.iter().find(|reference| !is_to_definition(reference)) {
        let cause = format!("the `$ref` {} is not supported in this model's calls", shown(reference));
        return Err(Error::input(cause).fix("move what it points to into `$defs`"));
    }
    Ok(())
}

/// Returns an expression for any text up to the end tag, and that tag.
fn any_value(grammar: &mut GrammarWriter) -> Result<String> {
    grammar.lazy_rule(&format!("{ANY_TEXT} {}", literal(PARAMETER_END)))
}

/// Returns an expression for the value of one property, and its end tag.
fn declared_value(grammar: &mut GrammarWriter, property: &Value, schema: &CheckedSchema) -> Result<String> {
    let end = literal(PARAMETER_END_ON_NEW_LINE);
    if !is_enforced_as_text(property) {
        let mut keywords = match property {
            Value::Object(keywords) => keywords.clone(),
            boolean => Map::from_iter([("allOf".into(), vec![boolean.clone()].into())]),
        };
        // The property becomes a schema of its own, in which its references must still be found.
        if property.to_string().contains("\"$ref\"") {
            let definitions = schema.keywords.iter().filter(|(key, _)| DEFINITION_KEYWORDS.contains(&key.as_str()));
            keywords.extend(definitions.map(|(key, value)| (key.clone(), value.clone())));
        }
        return Ok(format!("{} {end}", grammar.json(keywords)?));
    }
    if let Some(choices) = property["enum"].as_array() {
        let choices: Vec<String> = choices.iter().map(Value::to_string).collect();
        return grammar.lazy_rule(&format!("({}) {end}", choices.join(" | ")));
    }
    let min_length = property["minLength"].as_u64().unwrap_or(0);
    let max_length = property["maxLength"].as_u64().map(|length| length.to_string()).unwrap_or_default();
    if min_length == 0 && max_length.is_empty() {
        return any_value(grammar);
    }
    let with_end_tag = format!("({ANY_TEXT} {} {ANY_TEXT})", literal(PARAMETER_END));
    grammar.lazy_rule(&format!("(/(?s:.{{{min_length},{max_length}}})/ & ~{with_end_tag}) {end}"))
}
