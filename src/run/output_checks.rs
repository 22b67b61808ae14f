//! Works out what each entry's reply is held to, and refuses checks that cannot apply to a population.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::{
    drive::ReplyRules,
    error::{Error, Result},
    metric::Scalar,
    progress::Progress,
    request::{Check, JsonRules, SchemaCache},
    spec::{Settings, Variant, length_forcing_field},
    wire::merge_patch,
    workload::{Entry, Population},
};

const ANSWERS_FIX: &str = "name their column, as in `source.expected_answer: {column: answer, compare: last_number}`; sessions and generated prompts have none";

/// Returns what the spec's checks hold the reply to `entry` to, or `None` if no check applies to it.
pub(super) fn reply_rules(entry: &Entry, spec: &Settings, schemas: &SchemaCache) -> Result<Option<ReplyRules>> {
    let expected_answer = entry.details.expected_answer.as_deref().filter(|_| spec.has_check(Check::Accuracy)).cloned();
    let mut json = None;
    if spec.has_check(Check::ValidJson) {
        json = Some(JsonRules::of_body(&added_fields(entry, spec).into(), schemas)?);
    }
    Ok((expected_answer.is_some() || json.is_some()).then_some(ReplyRules { expected_answer, json }))
}

/// Returns the fields that the spec and the entry add to a request's body.
fn added_fields(entry: &Entry, spec: &Settings) -> Map<String, Value> {
    let mut fields = spec.request.extra_body.clone();
    if let Some(extra) = &entry.details.extra {
        merge_patch(&mut fields, extra);
    }
    if entry.extra_field("response_format").is_none() {
        spec.request.add_response_format(&mut fields);
    }
    fields
}

/// Refuses a population to which the checks cannot apply, and compiles the schemas of all its requests.
pub(super) fn prepare(variants: &[Variant], population: &Population, progress: &dyn Progress) -> Result<SchemaCache> {
    let schemas = SchemaCache::default();
    let spec = &variants[0].settings;
    if spec.checks.is_empty() {
        return Ok(schemas);
    }
    let measured_ranges: HashSet<_> = population.rounds.iter().map(|round| round.measured.clone()).collect();
    let mut indices: Vec<usize> = measured_ranges.into_iter().flatten().collect();
    indices.sort_unstable();
    indices.dedup();
    let measured: Vec<&Entry> = indices.into_iter().map(|index| &population.entries[index]).collect();

    if spec.has_check(Check::Accuracy) {
        require_answers(spec, &measured, progress)?;
    }
    for variant in variants {
        for entry in &measured {
            let checked = check_entry(entry, &variant.settings, &schemas);
            checked.map_err(|error| variant.add_name_to_error(error.at(entry.label())))?;
        }
    }
    Ok(schemas)
}

fn check_entry(entry: &Entry, spec: &Settings, schemas: &SchemaCache) -> Result<()> {
    if let Some(session) = &entry.details.session {
        let mut turns = session.turns.iter().map(|turn| entry.turn_as_entry(turn, turn.prompt_unless_blocks()));
        return turns.try_for_each(|turn| check_entry(&turn, spec, schemas));
    }
    let is_checked = reply_rules(entry, spec, schemas)?.is_some();
    match entry.details.extra.as_deref().and_then(length_forcing_field) {
        Some(field) if is_checked => {
            Err(Error::input(format!("its `{field}` keeps the reply from ending, and `checks` need it to end"))
                .fix("remove that field from the row, or from its class's `request`"))
        }
        _ => Ok(()),
    }
}

fn require_answers(spec: &Settings, measured: &[&Entry], progress: &dyn Progress) -> Result<()> {
    let answered = || measured.iter().filter(|entry| entry.details.expected_answer.is_some());
    let answered_count = answered().count();
    if answered_count == 0 {
        return Err(
            Error::input("the `accuracy` check needs expected answers, and no measured entry has one").fix(ANSWERS_FIX)
        );
    }
    let gates = spec.gates.iter().filter(|gate| gate.is_on_metric(Scalar::Accuracy));
    for class in gates.filter_map(|gate| gate.selector.as_ref()?.class.as_ref()) {
        if !answered().any(|entry| entry.details.class.as_ref() == Some(class)) {
            let cause = format!("a gate on `accuracy` selects the class `{class}`, which has no expected answers");
            return Err(Error::input(cause).fix(ANSWERS_FIX));
        }
    }
    if answered_count < measured.len() {
        progress.warning(&format!(
            "{} of {} measured entries have no expected answer, so `accuracy` leaves them out",
            measured.len() - answered_count,
            measured.len()
        ));
    }
    Ok(())
}
