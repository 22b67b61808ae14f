//! Makes the spec of each point of a sweep, and checks it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{
    axis::{Choice, SWEEP, combinations},
    axis_checks::read_axes,
    point_gates::PointGates,
    point_problems::{self, RefusedPoint},
    saved::saved_yaml,
    secret_values::SecretValues,
};
use crate::{
    case_key::Point,
    document::{Document, Problem},
    spec::variants::Variant,
};

/// A checked sweep.
pub(crate) struct Sweep {
    /// There is at least one.
    pub points: Vec<SweepPoint>,
    /// The text of the `spec.yaml` that repeats the sweep.
    pub saved_yaml: String,
}

pub(crate) struct SweepPoint {
    /// The point's values as results name them, without their secrets.
    pub point: Point,
    /// The spec's variants at this point.
    pub variants: Vec<Variant>,
}

/// Returns the document's sweep, if it has one. `check` checks a document without a sweep, and returns its variants.
pub(in crate::spec) fn expand(
    document: &mut Document,
    check: impl Fn(&mut Document) -> Result<Vec<Variant>, Vec<Problem>>,
) -> Result<Option<Sweep>, Vec<Problem>> {
    let entries = document.value_at(SWEEP).and_then(Value::as_object).cloned().unwrap_or_default();
    if entries.is_empty() {
        return Ok(None);
    }
    let reading_problems = document.take_problems();
    if !reading_problems.is_empty() {
        return Err(reading_problems);
    }
    let axes = read_axes(document, &entries)?;
    let combinations = combinations(&axes);

    // The checks come before the labels, because they find the secrets in a launched server's command.
    let results: Vec<_> = combinations.iter().map(|choices| check_point(document, choices, &check)).collect();
    let mut secret_values = SecretValues::default();
    let mut points = Vec::new();
    let mut refused = Vec::new();
    for (choices, result) in combinations.iter().zip(results) {
        let point = label(choices, &mut secret_values);
        match result {
            Ok(variants) => points.push(SweepPoint { point, variants }),
            Err(problems) => refused.push(RefusedPoint { point, choices: choices.clone(), problems }),
        }
    }
    if !refused.is_empty() {
        return Err(point_problems::place(document, refused, combinations.len()));
    }
    if let Some(problem) = check_points_differ(&points, &combinations) {
        return Err(vec![problem]);
    }
    let variants: Vec<&Variant> = points.iter().flat_map(|point| &point.variants).collect();
    let saved_yaml = saved_yaml(document, &axes, &variants, &mut secret_values);
    Ok(Some(Sweep { points, saved_yaml }))
}

fn label(choices: &[Choice], secret_values: &mut SecretValues) -> Point {
    let mut point = Point(serde_json::Map::new());
    for choice in choices {
        let key = choice.axis.key();
        let value = secret_values.hide(&key, choice.value().clone());
        point.0.insert(key, value);
    }
    point
}

fn check_point(
    document: &Document,
    choices: &[Choice],
    check: impl Fn(&mut Document) -> Result<Vec<Variant>, Vec<Problem>>,
) -> Result<Vec<Variant>, Vec<Problem>> {
    let edits: Vec<_> = choices.iter().copied().map(Choice::to_edit).collect();
    let mut edited = document.with_edits(&edits).map_err(|mut problems| {
        for problem in &mut problems {
            problem.message = problem.message.trim_start_matches("--set ").into();
        }
        problems
    })?;
    edited.remove(SWEEP);

    let gates = PointGates::choose(&edited, choices)?;
    check(&mut gates.apply(&edited)?).map_err(|mut problems| {
        for problem in &mut problems {
            problem.path = gates.written_path(&problem.path);
        }
        problems
    })
}

/// Refuses two values that mean the same, such as `1s` and `1000ms`, or that the rest of the spec overrules.
fn check_points_differ(points: &[SweepPoint], combinations: &[Vec<Choice>]) -> Option<Problem> {
    let mut index_by_settings = HashMap::new();
    for (index, point) in points.iter().enumerate() {
        let settings = point.variants.iter().map(|variant| json!([variant.name, variant.settings]));
        let Some(earlier) = index_by_settings.insert(Value::from_iter(settings).to_string(), index) else { continue };
        let mut pairs = combinations[index].iter().zip(&combinations[earlier]);
        let (choice, _) = pairs.find(|(own, other)| own.index != other.index)?;
        let message =
            format!("the points {} and {} would run with the same settings", points[earlier].point, point.point);
        let fix = "list values that differ in their effect; to measure one again, use `load.repeats`";
        return Some(Problem::at_path(choice.written_at(), message, fix));
    }
    None
}
