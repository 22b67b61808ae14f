//! Refuses what cannot go with the spec's `checks`.

use serde_json::{Map, Value};

use super::{answer_column::AnswerColumn, gate::Gate, settings::Settings, source::Source, target::TargetSpec};
use crate::{
    document::{Document, Problem},
    metric::Scalar,
    request::{Check, JsonRules, SchemaCache},
};

/// The body fields that set the fewest tokens of a reply.
const MIN_LENGTH_FIELDS: [&str; 3] = ["min_tokens", "min_new_tokens", "min_length"];
/// The objects in which TGI and NVIDIA's servers take their sampling fields.
const FIELD_HOLDERS: [&str; 2] = ["parameters", "nvext"];

impl Settings {
    pub fn has_check(&self, check: Check) -> bool {
        self.checks.contains(&check)
    }
}

impl Source {
    fn expected_answer(&self) -> Option<&AnswerColumn> {
        match self {
            Self::Dataset(dataset) => dataset.expected_answer.as_ref(),
            Self::Replay(replay) => replay.expected_answer.as_ref(),
            _ => None,
        }
    }
}

/// Returns the name of a field that keeps a model from ending its reply, if these body fields have one.
pub(crate) fn length_forcing_field(body: &Map<String, Value>) -> Option<&'static str> {
    let holders = FIELD_HOLDERS.iter().filter_map(|name| body.get(*name)?.as_object());
    [body].into_iter().chain(holders).find_map(|fields| {
        if fields.get("ignore_eos").is_some_and(|value| *value == true) {
            return Some("ignore_eos");
        }
        let is_positive = |name: &&str| fields.get(*name).and_then(Value::as_f64).is_some_and(|tokens| tokens > 0.0);
        MIN_LENGTH_FIELDS.into_iter().find(is_positive)
    })
}

/// Checks `checks` against the other sections of a spec or a variant. A class's `request` is checked with its entries.
pub(super) fn check(document: &Document) -> Vec<Problem> {
    let Some(checks) = document.valid_section_or_default::<Vec<Check>>("checks") else { return Vec::new() };
    let mut problems = check_gates(document, &checks);
    if let Some(source) = document.valid_section::<Source>("source") {
        problems.extend(check_source(&source, &checks));
    }
    if checks.is_empty() {
        return problems;
    }
    if document.valid_section::<TargetSpec>("target").is_some_and(|target| !target.generates_text()) {
        let message = "embeddings and rerank generate no text to check";
        return vec![Problem::new("checks", message, "remove `checks`").at_key()];
    }
    if document.value_at("request.ignore_eos").is_some_and(|value| *value == true) {
        problems.push(forced_length_problem("request.ignore_eos", "ignore_eos"));
    }
    let extra_body = document.value_at("request.extra_body").and_then(Value::as_object);
    if let Some(field) = extra_body.and_then(length_forcing_field) {
        problems.push(forced_length_problem("request.extra_body", field));
    }
    if let Some(body) = document.value_at("request.extra_body").filter(|_| checks.contains(&Check::ValidJson))
        && let Err(error) = JsonRules::of_body(body, &SchemaCache::default())
    {
        problems.push(Problem::from_error("request.extra_body", error).at_key());
    }
    problems
}

fn forced_length_problem(path: &str, field: &str) -> Problem {
    let message = format!("`{field}` keeps replies from ending, and `checks` need them to end");
    Problem::new(path, message, format!("remove `{field}`, or measure fixed lengths in a run without `checks`"))
        .at_key()
}

fn check_gates(document: &Document, checks: &[Check]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for index in 0..document.list_len("gates") {
        let path = format!("gates.{index}");
        let Some(gate) = document.valid_section::<Gate>(&path) else { continue };
        let needed = Check::ALL.into_iter().find(|&check| gate.is_on_metric(Scalar::of_check(check)));
        if let Some(check) = needed.filter(|check| !checks.contains(check)) {
            let message = format!("`{}` is measured only if its check is on", gate.metric);
            problems.push(Problem::new(&path, message, format!("add `checks: [{}]`", check.name())).under("metric"));
        }
    }
    problems
}

fn check_source(source: &Source, checks: &[Check]) -> Option<Problem> {
    let parts = source.parts();
    if checks.contains(&Check::Accuracy) {
        return parts.iter().all(|part| part.is_generated() || part.has_turns()).then(|| {
            let message = "the `accuracy` check needs expected answers, which generated prompts and sessions lack";
            Problem::new("checks", message, "use a source such as `{kind: dataset, dataset: gsm8k}`").at_key()
        });
    }
    let path = match source.classes().find(|(_, class)| class.source.expected_answer().is_some()) {
        Some((name, _)) => format!("source.classes.{name}.source.expected_answer"),
        None => source.expected_answer().map(|_| "source.expected_answer".into())?,
    };
    let message = "only the `accuracy` check reads `expected_answer`";
    Some(Problem::new(&path, message, "add `checks: [accuracy]`, or remove it").at_key())
}
