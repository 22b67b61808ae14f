//! Rewords the errors of the JSON Schema validator as problems with a fix.

use jsonschema::{ValidationError, error::ValidationErrorKind};
use serde_json::Value;

use super::forms::{AcceptedForm, accepted_forms, describe_text, failed_subschema};
use crate::{
    document::{
        key_path::{KeyPath, from_pointer},
        masking::is_secret_path,
        problem::{MAX_SHOWN_KEY_CHARS, Problem},
    },
    text::{closest_match, excerpt},
};

/// A value is cut to this many characters in a message.
const MAX_SHOWN_VALUE_CHARS: usize = 70;

/// One way in which a document departs from its schema.
pub(super) struct Violation {
    pub problem: Problem,
    pub kind: ViolationKind,
}

/// The kinds of violation that the validator treats differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ViolationKind {
    UnknownKey,
    ExpectedText,
    ExpectedNumberOrBool,
    Other,
}

impl From<Problem> for Violation {
    fn from(problem: Problem) -> Self {
        Self { problem, kind: ViolationKind::Other }
    }
}

/// Returns the violations that one error of the validator stands for.
pub(super) fn explain(error: &ValidationError, schema: &Value) -> Vec<Violation> {
    let path = instance_path(error);
    let subschema = failed_subschema(error, schema);
    let subject = describe_path(&path);
    let value = describe_value(error.instance(), &path);
    let single = |message: String, fix: &str| vec![Problem::at_path(path.clone(), message, fix).into()];
    let out_of_range = |relation: &str, limit: &Value| {
        single(format!("{subject} is {value}, which is out of range"), &format!("use a value {relation} {limit}"))
    };
    match error.kind() {
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            explain_intended_branch(error, context, schema)
        }
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            unexpected.iter().map(|key| unknown_key(error, key, subschema)).collect()
        }
        ValidationErrorKind::Required { property } => {
            missing_key(error, property.as_str().unwrap_or_default(), subschema).into_iter().collect()
        }
        ValidationErrorKind::Type { .. } | ValidationErrorKind::Enum { .. } | ValidationErrorKind::Constant { .. } => {
            vec![wrong_form(error, &accepted_forms(error, schema))]
        }
        ValidationErrorKind::Minimum { limit } => out_of_range("of at least", limit),
        ValidationErrorKind::Maximum { limit } => out_of_range("of at most", limit),
        ValidationErrorKind::ExclusiveMinimum { limit } => out_of_range("above", limit),
        ValidationErrorKind::MinLength { .. } | ValidationErrorKind::MinItems { .. } => {
            single(format!("{subject} is empty"), "give it a value, or leave it out")
        }
        ValidationErrorKind::Pattern { .. } => {
            let fix = format!("write {}", describe_text(subschema));
            single(format!("{subject} is {value}, which has the wrong form"), &fix)
        }
        _ => single(format!("{subject}: {}", error.masked()), "see `inferlab schema`"),
    }
}

/// Explains a failed `anyOf` or `oneOf` by the one branch that the user meant. Each of `branches` is a branch's errors.
///
/// The branch is chosen by the value's type, then by its `kind`, and then by the fewest violations.
fn explain_intended_branch(
    error: &ValidationError,
    branches: &[Vec<ValidationError<'static>>],
    schema: &Value,
) -> Vec<Violation> {
    let pointer = error.instance_path().as_str();
    let same_type_branches: Vec<_> = branches.iter().filter(|branch| !is_wrong_type(branch, pointer)).collect();
    let Some(first_branch) = same_type_branches.first() else {
        return vec![wrong_form(error, &accepted_forms(error, schema))];
    };

    let kinds = branch_kinds(error, schema);
    if !kinds.is_empty() && error.instance().get("kind").is_none() {
        let path = instance_path(error);
        let message = format!("{} needs `kind`", describe_path(&path));
        let fix = format!("add `kind`: one of {}", kinds.join(", "));
        return vec![Problem::at_path(path, message, fix).at_key().into()];
    }

    let kind_pointer = format!("{pointer}/kind");
    let is_wrong_kind = |branch_error: &ValidationError| {
        branch_error.instance_path().as_str() == kind_pointer
            && matches!(branch_error.kind(), ValidationErrorKind::Constant { .. })
    };
    let fewest_violations = same_type_branches
        .iter()
        .filter(|branch| !branch.iter().any(is_wrong_kind))
        .map(|branch| branch.iter().flat_map(|branch_error| explain(branch_error, schema)).collect::<Vec<_>>())
        .min_by_key(Vec::len);
    if let Some(violations) = fewest_violations {
        return violations;
    }

    // No branch has the `kind` that was written, so the `kind` itself is the mistake.
    let kind_forms: Vec<_> = kinds.iter().map(|&kind| AcceptedForm::Keyword(kind.into())).collect();
    first_branch
        .iter()
        .filter(|branch_error| is_wrong_kind(branch_error))
        .map(|branch_error| wrong_form(branch_error, &kind_forms))
        .collect()
}

/// Returns the `kind` of each branch of the choice that `error` is about.
fn branch_kinds<'a>(error: &ValidationError, schema: &'a Value) -> Vec<&'a str> {
    let Some(Value::Array(branches)) = schema.pointer(error.schema_path().as_str()) else { return Vec::new() };
    branches.iter().filter_map(|branch| branch["properties"]["kind"]["const"].as_str()).collect()
}

/// Returns whether a branch's errors say that the value at `pointer` is not of that branch's form at all.
fn is_wrong_type(branch_errors: &[ValidationError], pointer: &str) -> bool {
    let mut own_errors = branch_errors.iter().filter(|error| error.instance_path().as_str() == pointer);
    own_errors.any(|error| match error.kind() {
        ValidationErrorKind::Type { .. } | ValidationErrorKind::Enum { .. } | ValidationErrorKind::Constant { .. } => {
            true
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            context.iter().all(|inner_branch| is_wrong_type(inner_branch, pointer))
        }
        _ => false,
    })
}

/// Describes a value that has none of the accepted `forms`.
fn wrong_form(error: &ValidationError, forms: &[AcceptedForm]) -> Violation {
    let mut choices: Vec<String> = Vec::new();
    for choice in forms.iter().map(AcceptedForm::description) {
        // Ai00's spellings differ from ours only in case, and are listed once.
        if !choices.iter().any(|listed| listed.eq_ignore_ascii_case(&choice)) {
            choices.push(choice);
        }
    }
    let keywords = forms.iter().filter_map(AcceptedForm::as_keyword);
    let fix = match error.instance().as_str().and_then(|written| closest_match(written, keywords)) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None if choices == ["text"] && error.instance().is_number() => "put it in quotes".into(),
        None => format!("write {}", choices.join(" or ")),
    };
    let expected_scalar = forms.iter().find_map(|form| match form {
        AcceptedForm::Text(_) => Some(ViolationKind::ExpectedText),
        AcceptedForm::NumberOrBool(_) => Some(ViolationKind::ExpectedNumberOrBool),
        AcceptedForm::Keyword(_) | AcceptedForm::Collection(_) => None,
    });
    let path = instance_path(error);
    let message = format!("{} cannot be {}", describe_path(&path), describe_value(error.instance(), &path));
    Violation { problem: Problem::at_path(path, message, fix), kind: expected_scalar.unwrap_or(ViolationKind::Other) }
}

fn unknown_key(error: &ValidationError, key: &str, subschema: &Value) -> Violation {
    let known_keys = known_keys(subschema);
    let unused_keys = known_keys.iter().copied().filter(|known| error.instance().get(known).is_none());
    let fix = match closest_match(key, unused_keys) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None => format!("remove it; the keys here are {}", known_keys.join(", ")),
    };
    let path = instance_path(error);
    let message = format!("unknown key `{}` in {}", excerpt(key, MAX_SHOWN_KEY_CHARS), describe_path(&path));
    Violation { problem: Problem::at_path(path, message, fix).under(key).at_key(), kind: ViolationKind::UnknownKey }
}

/// Describes a required key that is missing. A misspelt key gives `None`, so that it is reported once, as unknown.
fn missing_key(error: &ValidationError, key: &str, subschema: &Value) -> Option<Violation> {
    let known_keys = known_keys(subschema);
    let is_misspelling = |written: &String| {
        !known_keys.contains(&written.as_str()) && closest_match(written, known_keys.iter().copied()) == Some(key)
    };
    if error.instance().as_object().is_some_and(|mapping| mapping.keys().any(is_misspelling)) {
        return None;
    }
    let description = subschema["properties"][key]["description"].as_str().unwrap_or("").replace('\n', " ");
    let path = instance_path(error);
    let message = format!("{} needs `{key}`", describe_path(&path));
    Some(Problem::at_path(path, message, format!("add `{key}`. {description}")).at_key().into())
}

fn known_keys(subschema: &Value) -> Vec<&str> {
    let Some(properties) = subschema["properties"].as_object() else { return Vec::new() };
    properties.keys().map(String::as_str).collect()
}

fn instance_path(error: &ValidationError) -> KeyPath {
    from_pointer(error.instance_path().as_str())
}

fn describe_path(path: &[String]) -> String {
    if path.is_empty() { "the document".into() } else { format!("`{}`", path.join(".")) }
}

fn describe_value(value: &Value, path: &[String]) -> String {
    match value {
        Value::Null => "empty".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        _ if is_secret_path(path) => "this value".into(),
        _ => excerpt(&value.to_string(), MAX_SHOWN_VALUE_CHARS),
    }
}
