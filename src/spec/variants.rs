//! The spec's `variants`: the same population against several targets or settings.

use serde_json::{Map, Value};

use super::{
    Document, Problem, Settings,
    problem::{Keys, to_pointer},
};
use crate::{
    error::{Error, Result},
    text::excerpt,
};

/// The parts that a variant may change. The others decide the population, or how it is judged.
const PARTS: [&str; 3] = ["target", "request", "timeouts"];
const MOST: usize = 64;

/// One variant, or the only arm of a spec without variants.
#[derive(Clone, Debug)]
pub(crate) struct Variant {
    pub name: Option<String>,
    /// The whole spec, with its changes made.
    pub spec: Settings,
}

impl Variant {
    /// Says that the error is this variant's.
    pub fn locate(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.at(format!("variant `{name}`")),
            None => error,
        }
    }
}

/// One value that a variant sets.
pub(super) struct VariantSetting {
    /// Where it is written.
    pub origin: Keys,
    /// What it sets.
    pub path: Keys,
    pub value: Value,
}

/// Keys may be dotted or nested. A mapping is merged key by key, but a target with a `kind` is a whole new one.
fn changes(origin: &Keys, path: &Keys, value: &Value) -> Vec<VariantSetting> {
    let is_new_target = path == &["target"] && value.get("kind").is_some();
    let is_verbatim = path.last().is_some_and(|key| key == "headers" || key == "extra_body");
    match value.as_object() {
        Some(entries) if !is_new_target && (path.len() < 2 || is_verbatim) => entries
            .iter()
            .flat_map(|(key, value)| {
                let keys = if is_verbatim { vec![key.clone()] } else { super::overrides::keys(key) };
                changes(&[&origin[..], std::slice::from_ref(key)].concat(), &[&path[..], &keys].concat(), value)
            })
            .collect(),
        _ if path.is_empty() => Vec::new(),
        _ => vec![VariantSetting { origin: origin.clone(), path: path.clone(), value: value.clone() }],
    }
}

fn place(name: &str) -> Keys {
    vec!["variants".into(), name.into()]
}

pub(super) fn check(variants: &Map<String, Value>) -> Vec<Problem> {
    if variants.len() > MOST {
        return vec![Problem::new("variants", format!("there are more than {MOST} variants"), "use fewer").at_key()];
    }
    let mut problems = Vec::new();
    for (name, value) in variants {
        let is_plain = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.chars().count() > 64 || !name.chars().all(is_plain) {
            let message = format!("`{}` cannot name a variant", excerpt(name, 70));
            problems.push(Problem::at(place(name), message, "use up to 64 letters, digits, `_`, `-` and `.`").at_key());
        }
        for VariantSetting { origin, path, .. } in changes(&place(name), &Keys::new(), value) {
            if !PARTS.contains(&&*path[0]) || path.iter().any(String::is_empty) {
                let message = format!("a variant cannot set `{}`", excerpt(&path.join("."), 70));
                let fix = "set keys under `target`, `request` or `timeouts`, such as `target.url`: all variants get the same population and load";
                problems.push(Problem::at(origin, message, fix).at_key());
            }
        }
    }
    problems
}

/// Each variant is checked as a spec of its own, and its errors point at the change that caused them.
pub(super) fn resolve(document: &mut Document, base: &Settings, stem: &str) -> Result<Vec<Variant>> {
    let mut variants = Vec::new();
    for (name, value) in &base.variants {
        let changes = changes(&place(name), &Keys::new(), value);
        let problems = match document.changed(&changes).and_then(|mut changed| changed.examine(Settings::check_parts)) {
            Ok(spec) => {
                let mut spec: Settings = spec;
                spec.variants.clear();
                spec.settle(stem, document.folder());
                variants.push(Variant { name: Some(name.clone()), spec });
                continue;
            }
            Err(problems) => problems,
        };
        for mut problem in problems {
            problem.message = format!("in variant `{name}`, {}", problem.message);
            let cause = changes.iter().rev().find_map(|change| {
                let inside =
                    problem.path.strip_prefix(&change.path[..]).map(|rest| [&change.origin[..], rest].concat());
                inside.or_else(|| change.path.starts_with(&problem.path).then(|| change.origin.clone()))
            });
            problem.path = cause.unwrap_or(problem.path);
            document.add(problem);
        }
    }
    document.verdict().map(|()| variants)
}

/// The changes that make `variant` of `base`, both being whole specs.
pub(super) fn difference(base: &Value, variant: &Value) -> Value {
    let mut changes = Map::new();
    for part in PARTS {
        if part == "target" && base[part]["kind"] != variant[part]["kind"] {
            changes.insert(part.into(), variant[part].clone());
            continue;
        }
        let at = |spec: &Value, key: &str| spec.pointer(&to_pointer(&[part.into(), key.into()])).cloned();
        let keys = [base, variant].into_iter().filter_map(|spec| spec[part].as_object()).flat_map(Map::keys);
        for key in keys.filter(|key| at(base, key) != at(variant, key)) {
            // A mapping may be merged, so what is there is removed first.
            if at(base, key).is_some_and(|old| old.is_object()) && at(variant, key).is_some() {
                changes.entry(part).or_insert_with(|| Map::new().into())[key] = Value::Null;
            }
            changes.insert(format!("{part}.{key}"), at(variant, key).unwrap_or_default());
        }
    }
    // The removals come first.
    let (removals, settings): (Vec<_>, Vec<_>) = changes.into_iter().partition(|(key, _)| !key.contains('.'));
    Value::Object(removals.into_iter().chain(settings).collect())
}
