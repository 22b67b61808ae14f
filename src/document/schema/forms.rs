//! Lists the forms of value that a schema would have accepted where it refused one.

use jsonschema::{
    ValidationError,
    error::{TypeKind, ValidationErrorKind},
};
use serde_json::Value;

/// One form of value that a schema accepts.
pub(super) enum AcceptedForm {
    /// The schema accepts exactly this word.
    Keyword(String),
    /// The schema accepts text of this description.
    Text(String),
    NumberOrBool(&'static str),
    Collection(&'static str),
}

impl AcceptedForm {
    fn keyword_from(value: &Value) -> Self {
        Self::Keyword(value.as_str().map_or_else(|| value.to_string(), String::from))
    }

    pub fn as_keyword(&self) -> Option<&str> {
        if let Self::Keyword(keyword) = self { Some(keyword) } else { None }
    }

    /// Returns the words that a message uses for this form.
    pub fn description(&self) -> String {
        match self {
            Self::Keyword(keyword) => format!("`{keyword}`"),
            Self::Text(description) => description.clone(),
            Self::NumberOrBool(description) | Self::Collection(description) => (*description).into(),
        }
    }
}

/// Returns the forms that would have been accepted where `error` arose.
pub(super) fn accepted_forms(error: &ValidationError, schema: &Value) -> Vec<AcceptedForm> {
    match error.kind() {
        ValidationErrorKind::Constant { expected_value } => vec![AcceptedForm::keyword_from(expected_value)],
        ValidationErrorKind::Enum { options } => {
            let options = options.as_array().into_iter().flatten();
            options.filter(|option| !option.is_null()).map(AcceptedForm::keyword_from).collect()
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => context
            .iter()
            .flatten()
            .filter(|branch_error| branch_error.instance_path() == error.instance_path())
            .flat_map(|branch_error| accepted_forms(branch_error, schema))
            .collect(),
        ValidationErrorKind::Type { kind } => {
            let subschema = failed_subschema(error, schema);
            let json_types = match kind {
                TypeKind::Single(json_type) => vec![*json_type],
                TypeKind::Multiple(json_types) => json_types.iter().collect(),
            };
            json_types.into_iter().filter_map(|json_type| form_of_type(&json_type.to_string(), subschema)).collect()
        }
        _ => Vec::new(),
    }
}

fn form_of_type(json_type: &str, subschema: &Value) -> Option<AcceptedForm> {
    let has_keywords = subschema.get("enum").is_some() || subschema.get("const").is_some();
    match json_type {
        "string" if !has_keywords => Some(AcceptedForm::Text(describe_text(subschema))),
        "integer" => Some(AcceptedForm::NumberOrBool("a whole number")),
        "number" => Some(AcceptedForm::NumberOrBool("a number")),
        "boolean" => Some(AcceptedForm::NumberOrBool("true or false")),
        "array" => Some(AcceptedForm::Collection("a list")),
        "object" => Some(AcceptedForm::Collection("a mapping")),
        _ => None,
    }
}

/// Describes the text that `subschema` accepts, by its example if it has one.
pub(super) fn describe_text(subschema: &Value) -> String {
    match subschema["examples"][0].as_str() {
        Some(example) => format!("a value such as `{example}`"),
        None => "text".into(),
    }
}

/// Returns the part of `schema` that holds the rule that `error` is about.
pub(super) fn failed_subschema<'a>(error: &ValidationError, schema: &'a Value) -> &'a Value {
    let Some((subschema_pointer, _rule)) = error.schema_path().as_str().rsplit_once('/') else { return &Value::Null };
    schema.pointer(subschema_pointer).unwrap_or(&Value::Null)
}
