//! Validates a document against its JSON Schema, and says each error in a user's words.

use jsonschema::{
    ValidationError,
    error::{TypeKind, ValidationErrorKind as Kind},
};
use serde_json::Value;

use super::problem::{Keys, Problem, from_pointer, is_secret, to_pointer};
use crate::text::{closest, excerpt};

/// Every way in which `document` departs from `schema`.
///
/// Where the schema wants text and YAML has made a number or a flag of it, the text is put back
/// first: `as_typed` gives it, where it is known. A number or a flag in quotes loses them.
pub(super) fn conform(
    document: &mut Value,
    schema: &Value,
    as_typed: &dyn Fn(&Keys, &Value) -> Option<String>,
) -> Vec<Problem> {
    let validator = jsonschema::validator_for(schema).expect("generated schemas are valid");
    let findings = |document: &Value| -> Vec<Finding> {
        validator.iter_errors(document).flat_map(|error| explain(&error, schema)).collect()
    };
    for Finding { problem, wanted } in findings(document) {
        let Some(value) = document.pointer_mut(&to_pointer(&problem.path)) else { continue };
        let meant = match wanted {
            Some(Scalar::Text) => as_typed(&problem.path, value).map(Value::from),
            Some(Scalar::NumberOrFlag) => value
                .as_str()
                .and_then(|text| text.parse().ok())
                .filter(|typed: &Value| typed.is_number() || typed.is_boolean()),
            None => None,
        };
        if let Some(meant) = meant {
            *value = meant;
        }
    }
    let mut problems: Vec<Problem> = findings(document).into_iter().map(|finding| finding.problem).collect();
    // A value of the wrong type often breaks a second rule too.
    problems.dedup_by(|later, earlier| later.path == earlier.path && !later.at_key && !earlier.at_key);
    problems
}

/// The keys of `document` that `schema` does not know.
pub(super) fn unknown_keys(document: &Value, schema: &Value) -> Vec<Problem> {
    let validator = jsonschema::validator_for(schema).expect("generated schemas are valid");
    let findings = validator.iter_errors(document).flat_map(|error| explain(&error, schema));
    findings.map(|finding| finding.problem).filter(|problem| problem.message.starts_with(UNKNOWN_KEY)).collect()
}

const UNKNOWN_KEY: &str = "unknown key";

#[derive(Clone, Copy)]
enum Scalar {
    Text,
    NumberOrFlag,
}

struct Finding {
    problem: Problem,
    /// The kind of scalar that would have been right, if any.
    wanted: Option<Scalar>,
}

fn explain(error: &ValidationError, schema: &Value) -> Vec<Finding> {
    let path = from_pointer(error.instance_path().as_str());
    let rules = error
        .schema_path()
        .as_str()
        .rsplit_once('/')
        .and_then(|(parent, _)| schema.pointer(parent))
        .unwrap_or(&Value::Null);
    let (name, value) = (subject(&path), shown(error.instance(), &path));
    let one =
        |message: String, fix: String| vec![Finding { problem: Problem::at(path.clone(), message, fix), wanted: None }];
    let bound = |relation: &str, limit: &Value| {
        one(format!("{name} is {value}, which is out of range"), format!("use a value {relation} {limit}"))
    };
    match error.kind() {
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => choose_branch(error, context, schema),
        Kind::AdditionalProperties { unexpected } => {
            unexpected.iter().map(|key| unknown_key(&path, key, rules, error.instance())).collect()
        }
        Kind::Required { property } => {
            let key = property.as_str().unwrap_or_default();
            let known = keys(rules);
            let written = error.instance().as_object().into_iter().flat_map(|object| object.keys());
            // A misspelt key is reported once, as unknown.
            if written
                .filter(|word| !known.contains(&word.as_str()))
                .any(|word| closest(word, known.clone()) == Some(key))
            {
                return Vec::new();
            }
            let purpose = rules["properties"][key]["description"].as_str().unwrap_or("").replace('\n', " ");
            let problem =
                Problem::at(path.clone(), format!("{name} needs `{key}`"), format!("add `{key}`. {purpose}")).at_key();
            vec![Finding { problem, wanted: None }]
        }
        Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. } => {
            vec![not_one_of(error, &accepted(error, schema))]
        }
        Kind::Minimum { limit } => bound("of at least", limit),
        Kind::Maximum { limit } => bound("of at most", limit),
        Kind::ExclusiveMinimum { limit } => bound("above", limit),
        Kind::MinLength { .. } | Kind::MinItems { .. } => {
            one(format!("{name} is empty"), "give it a value, or leave it out".into())
        }
        Kind::Pattern { .. } => {
            one(format!("{name} is {value}, which has the wrong form"), format!("write {}", form(rules)))
        }
        _ => one(format!("{name}: {}", error.masked()), "see `inferlab schema`".into()),
    }
}

/// Of a choice of forms, reports the one that the user meant: by `kind`, else by type.
fn choose_branch(error: &ValidationError, branches: &[Vec<ValidationError<'static>>], schema: &Value) -> Vec<Finding> {
    let here = error.instance_path().as_str();
    let tag = format!("{here}/kind");
    let is_tag = |inner: &&ValidationError| {
        inner.instance_path().as_str() == tag && matches!(inner.kind(), Kind::Constant { .. })
    };
    let fitting: Vec<_> =
        branches.iter().filter(|branch| !branch.iter().any(|inner| rejects_outright(inner, here))).collect();
    if fitting.is_empty() {
        return vec![not_one_of(error, &accepted(error, schema))];
    }
    let kinds = error.schema_path().as_str();
    let kinds = schema.pointer(kinds).and_then(Value::as_array).into_iter().flatten();
    let kinds: Vec<&str> = kinds.filter_map(|branch| branch["properties"]["kind"]["const"].as_str()).collect();
    if !kinds.is_empty() && error.instance().get("kind").is_none() {
        let path = from_pointer(here);
        let (message, fix) =
            (format!("{} needs `kind`", subject(&path)), format!("add `kind`: one of {}", kinds.join(", ")));
        return vec![Finding { problem: Problem::at(path, message, fix).at_key(), wanted: None }];
    }
    let meant = fitting.iter().filter(|branch| !branch.iter().any(|inner| is_tag(&inner)));
    let explained = meant.map(|branch| branch.iter().flat_map(|inner| explain(inner, schema)).collect::<Vec<_>>());
    explained.min_by_key(Vec::len).unwrap_or_else(|| {
        let words: Vec<_> = kinds.iter().map(|kind| SchemaForm::Word((*kind).into())).collect();
        fitting[0].iter().filter(is_tag).map(|inner| not_one_of(inner, &words)).collect()
    })
}

/// Whether an error says that the value at `here` is not of a branch's form at all.
fn rejects_outright(error: &ValidationError, here: &str) -> bool {
    error.instance_path().as_str() == here
        && match error.kind() {
            Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. } => true,
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                context.iter().all(|branch| branch.iter().any(|inner| rejects_outright(inner, here)))
            }
            _ => false,
        }
}

#[derive(PartialEq)]
enum SchemaForm {
    Word(String),
    /// Any text, described.
    Text(String),
    Scalar(&'static str),
    Other(&'static str),
}

/// The forms that would have been accepted where `error` arose.
fn accepted(error: &ValidationError, schema: &Value) -> Vec<SchemaForm> {
    let word = |value: &Value| SchemaForm::Word(value.as_str().map_or_else(|| value.to_string(), String::from));
    match error.kind() {
        Kind::Constant { expected_value } => vec![word(expected_value)],
        Kind::Enum { options } => {
            options.as_array().into_iter().flatten().filter(|option| !option.is_null()).map(word).collect()
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let inner = context.iter().flatten().filter(|inner| inner.instance_path() == error.instance_path());
            inner.flat_map(|inner| accepted(inner, schema)).collect()
        }
        Kind::Type { kind } => {
            let rules = error
                .schema_path()
                .as_str()
                .strip_suffix("/type")
                .and_then(|at| schema.pointer(at))
                .unwrap_or(&Value::Null);
            let types = match kind {
                TypeKind::Single(single) => vec![*single],
                TypeKind::Multiple(set) => set.iter().collect(),
            };
            let forms = types.into_iter().filter_map(|name| match &*name.to_string() {
                "string" if rules.get("enum").or(rules.get("const")).is_none() => Some(SchemaForm::Text(form(rules))),
                "integer" => Some(SchemaForm::Scalar("a whole number")),
                "number" => Some(SchemaForm::Scalar("a number")),
                "boolean" => Some(SchemaForm::Scalar("true or false")),
                "array" => Some(SchemaForm::Other("a list")),
                "object" => Some(SchemaForm::Other("a mapping")),
                _ => None,
            });
            forms.collect()
        }
        _ => Vec::new(),
    }
}

fn not_one_of(error: &ValidationError, forms: &[SchemaForm]) -> Finding {
    let path = from_pointer(error.instance_path().as_str());
    let words =
        forms.iter().filter_map(|form| if let SchemaForm::Word(word) = form { Some(word.as_str()) } else { None });
    let mut choices: Vec<String> = Vec::new();
    for form in forms {
        let choice = match form {
            SchemaForm::Word(word) => format!("`{word}`"),
            SchemaForm::Text(text) => text.clone(),
            SchemaForm::Scalar(text) | SchemaForm::Other(text) => (*text).into(),
        };
        // Ai00's spellings differ from ours only in case.
        if !choices.iter().any(|listed| listed.eq_ignore_ascii_case(&choice)) {
            choices.push(choice);
        }
    }
    let wanted = forms.iter().find_map(|form| match form {
        SchemaForm::Text(_) => Some(Scalar::Text),
        SchemaForm::Scalar(_) => Some(Scalar::NumberOrFlag),
        SchemaForm::Word(_) | SchemaForm::Other(_) => None,
    });
    let fix = match error.instance().as_str().and_then(|written| closest(written, words)) {
        Some(close) => format!("did you mean `{close}`?"),
        None if choices == ["text"] && error.instance().is_number() => "put it in quotes".into(),
        None => format!("write {}", choices.join(" or ")),
    };
    let message = format!("{} cannot be {}", subject(&path), shown(error.instance(), &path));
    Finding { problem: Problem::at(path, message, fix), wanted }
}

fn unknown_key(path: &Keys, key: &str, rules: &Value, mapping: &Value) -> Finding {
    let known = keys(rules);
    let fix = match closest(key, known.iter().copied().filter(|other| mapping.get(other).is_none())) {
        Some(close) => format!("did you mean `{close}`?"),
        None => format!("remove it; the keys here are {}", known.join(", ")),
    };
    let problem = Problem::at(path.clone(), format!("{UNKNOWN_KEY} `{}` in {}", excerpt(key, 60), subject(path)), fix);
    Finding { problem: problem.under(key).at_key(), wanted: None }
}

fn keys(rules: &Value) -> Vec<&str> {
    rules["properties"].as_object().into_iter().flat_map(|known| known.keys().map(String::as_str)).collect()
}

fn form(rules: &Value) -> String {
    rules["examples"][0].as_str().map_or("text".into(), |example| format!("a value such as `{example}`"))
}

fn subject(path: &Keys) -> String {
    if path.is_empty() { "the document".into() } else { format!("`{}`", path.join(".")) }
}

fn shown(value: &Value, path: &Keys) -> String {
    match value {
        Value::Null => "empty".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        _ if is_secret(path) => "this value".into(),
        _ => excerpt(&value.to_string(), 70),
    }
}
