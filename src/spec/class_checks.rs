//! Checks a spec's traffic classes. A class's `source` and `request` are checked as if they were the spec's own.

use serde_json::{Value, json};

use super::{classes::TrafficClass, request::RequestSettings, source::Source, target::TargetSpec};
use crate::{
    document::{Document, Edit, KeyPath, Problem},
    secrets,
    text::excerpt,
};

const MAX_CLASSES: usize = 256;
const MAX_NAME_CHARS: usize = 64;
/// These body fields control the prefix cache, which all classes have in common.
const CACHE_FIELDS: [&str; 2] = ["cache_salt", "cache_prompt"];

/// Checks all sections of a spec.
pub(super) type SpecCheck = fn(&Document) -> Vec<Problem>;

/// Returns whether any class has an `slo`, even one with problems.
pub(super) fn has_class_slo(document: &Document) -> bool {
    let classes = document.value_at("source.classes").and_then(Value::as_object);
    classes.is_some_and(|classes| classes.values().any(|class| class.get("slo").is_some()))
}

/// Returns the problems of the classes, without those that are `known` already.
pub(super) fn check(document: &Document, known: &[Problem], check_spec: SpecCheck) -> Vec<Problem> {
    let Some(source) = document.valid_section::<Source>("source") else { return Vec::new() };
    let target: Option<TargetSpec> = document.valid_section("target");
    let request: Option<RequestSettings> = document.valid_section_or_default("request");

    let mut problems = Vec::new();
    for (name, slo) in source.class_slos() {
        let slo_problems = slo.check(request.as_ref(), target.as_ref().map(TargetSpec::reply_kind));
        problems.extend(slo_problems.into_iter().map(|problem| move_into_class(problem, &name)));
    }
    let Source::Classes(source) = source else { return problems };

    if !(1..=MAX_CLASSES).contains(&source.classes.len()) {
        let message = format!("there are {} classes", source.classes.len());
        return vec![Problem::new("source.classes", message, format!("give from 1 to {MAX_CLASSES}")).at_key()];
    }
    if document.value_at("load.trace").is_some() {
        let message = "classes are drawn by weight, and so have no times for `load.trace` to follow";
        let fix = "use `rate`, or replay one file that has a column of classes";
        problems.push(Problem::new("load.trace", message, fix).at_key());
    }
    for (name, class) in &source.classes {
        let class_problems = match check_form(name, class, target.as_ref()) {
            Some(problem) => vec![move_into_class(problem, name)],
            None => check_as_spec(document, name, known, check_spec),
        };
        problems.extend(class_problems);
    }
    problems
}

fn class_path(name: &str) -> KeyPath {
    vec!["source".into(), "classes".into(), name.into()]
}

/// Moves a problem whose path starts within a class to its place in the spec.
fn move_into_class(mut problem: Problem, name: &str) -> Problem {
    problem.path = [class_path(name), problem.path].concat();
    problem
}

/// Refuses what a spec may have and a class may not. The problem's path starts within the class.
fn check_form(name: &str, class: &TrafficClass<Source>, target: Option<&TargetSpec>) -> Option<Problem> {
    let is_name_character = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    if !(1..=MAX_NAME_CHARS).contains(&name.len()) || !name.chars().all(is_name_character) {
        let message = format!("`{}` cannot be the name of a class", excerpt(name, MAX_NAME_CHARS));
        let fix = format!("use up to {MAX_NAME_CHARS} letters, digits, `_` and `-`");
        return Some(Problem::at_path(Vec::new(), message, fix).at_key());
    }
    if let Source::Classes(_) = class.source {
        return Some(Problem::new("source.kind", "a class cannot have classes of its own", "list them side by side"));
    }
    if !class.source.class_slos().is_empty() {
        let message = "all rows of this file belong to the class that replays it";
        return Some(Problem::new("source.classes", message, "give that class an `slo` instead").at_key());
    }
    if class.source.images().is_some() {
        let fix = "replay a file whose messages hold their images, or measure this source in a spec of its own";
        return Some(Problem::new("source.images", "a class cannot have `images`", fix).at_key());
    }
    if class.model.is_some()
        && let Some(target) = target
        && !matches!(target, TargetSpec::Openai(_) | TargetSpec::Anthropic(_))
    {
        let message = format!("a target of `kind: {}` has one model", target.kind());
        return Some(Problem::new("model", message, "remove `model`, or use `kind: openai`").at_key());
    }

    for (field, value) in class.request.iter().flat_map(|request| &request.extra_body) {
        let at_field = |message: String| {
            let fix = "set it in the spec's own `request.extra_body`";
            Some(Problem::new("request.extra_body", message, fix).under(field).at_key())
        };
        if CACHE_FIELDS.contains(&field.as_str()) {
            return at_field(format!("`{field}` cannot differ by class"));
        }
        let text = value.to_string();
        if secrets::redact(&text) != text {
            return at_field("this field has a secret, and a class's fields are saved with its entries".into());
        }
    }
    None
}

/// Checks a copy of the spec that has the class's `source` and `request` in place of its own.
fn check_as_spec(document: &Document, name: &str, known: &[Problem], check_spec: SpecCheck) -> Vec<Problem> {
    let edits = ["source", "request"].map(|section| {
        let written_at = [class_path(name), vec![section.into()]].concat();
        let value = document.value_at(&written_at.join(".")).cloned().unwrap_or_else(|| json!({}));
        Edit { written_at, path: vec![section.into()], value }
    });
    let found = document.with_edits(&edits).map_or_else(|problems| problems, |copy| check_spec(&copy));

    let mut problems = Vec::new();
    for mut problem in found {
        let is_known = known.iter().any(|other| other.path == problem.path && other.message == problem.message);
        problem.message = format!("in class `{name}`, {}", problem.message);
        match problem.path.first().map(String::as_str) {
            Some("source" | "request") => problems.push(move_into_class(problem, name)),
            Some("prompt" | "tokenizer") if !is_known => problems.push(problem),
            _ => {}
        }
    }
    problems
}
