//! Builds the JSON that the HTML report's scripts draw their charts from. `charts/series.js` describes its fields.

use serde_json::{Value, json};

use super::{
    case_data::{common_fields, detail_fields},
    dimensions::{coordinates, dimensions},
    size_limit,
};
use crate::{
    analysis::{Baseline, CaseSummary, Summary, Verdict},
    report::{
        case_table::worst_gate,
        configuration::{Configuration, measured_targets},
        order::{SortedReport, load_level},
    },
    spec::Slo,
    text::escape_for_terminal,
};

/// The charts of one load overlay all configurations if there are no more than the page has colours for.
const MAX_OVERLAID_CONFIGURATIONS: usize = 8;

/// Returns the data, of which some details are left out if it would be longer than `max_bytes`.
pub(super) fn build(report: &SortedReport, max_bytes: usize) -> Value {
    let summary = &report.summary;
    // The curves of a baseline that did other work would mislead.
    let baseline = report.baseline.filter(|baseline| baseline.incompatibility(summary).is_none());
    let groups = group_labels(summary);

    let mut cases = Vec::new();
    for (index, case) in summary.cases.iter().enumerate() {
        let mut data = common_fields(case, &report.case_stats[index].curves());
        let peers = (0..groups.len()).filter(|&other| groups[other] == groups[index]);
        let peer_stats: Vec<_> = peers.map(|other| report.case_stats[other]).collect();
        data.extend(detail_fields(case, report.case_stats[index], report.activities[index], &peer_stats));
        data.insert("group".into(), groups[index].clone().into());
        data.insert("load".into(), load_level(case.load.pace).into());
        data.insert("coordinates".into(), coordinates(Configuration::of_case(case.key())).into());
        data.insert("baseline".into(), baseline.and_then(|baseline| counterpart(baseline, case)).into());
        data.insert("missed".into(), has_missed(summary, case).into());
        data.insert("doubted".into(), (!case.validity_issues.is_empty() || case.has_many_failures()).into());
        data.insert("capacity".into(), capacity_data(summary, case).into());
        cases.push(data);
    }

    let failed_points = summary.points.iter().filter(|point| point.error.is_some());
    let failed_points = failed_points
        .map(|point| json!({"coordinates": coordinates(Configuration { variant: None, point: Some(&point.point) })}));
    let mut data = json!({
        "slo": common_slo(summary),
        "dimensions": dimensions(summary),
        "failed_points": Vec::from_iter(failed_points),
        "first_case": first_case(summary),
        "cases": cases,
        "baseline": baseline.map(baseline_data),
    });
    size_limit::leave_out_details(&mut data, max_bytes);
    data
}

/// Returns the SLO if it is the same for every class and point. Otherwise no one line is the limit of a chart.
fn common_slo(summary: &Summary) -> Option<Slo> {
    let mut measured_points = summary.points.iter().filter(|point| point.target.is_some());
    let is_common = measured_points.all(|point| point.slo == summary.slo && point.class_slos.is_empty());
    summary.slo.filter(|_| is_common && summary.class_slos.is_empty())
}

/// Returns a label for each case. The details of the cases with one label are charted together.
fn group_labels(summary: &Summary) -> Vec<String> {
    let overlays_points = measured_targets(summary).len() <= MAX_OVERLAID_CONFIGURATIONS;
    let label = |case: &CaseSummary| {
        let key = case.key().with_variant(None);
        escape_for_terminal(&if overlays_points { key.at_point(None) } else { key }.to_string())
    };
    summary.cases.iter().map(label).collect()
}

/// Returns the index of the case that is shown first: the best choice, else a capacity, else the first case.
fn first_case(summary: &Summary) -> usize {
    let choices = summary.best.iter().filter_map(|choice| choice.case_key());
    let capacities = summary.capacity.iter().filter_map(|capacity| capacity.case_key());
    choices.chain(capacities).find_map(|key| summary.position_of(key)).unwrap_or(0)
}

/// Returns whether a gate on the case did not pass, or its load is above what its configuration was shown to carry.
fn has_missed(summary: &Summary, case: &CaseSummary) -> bool {
    let configuration = Configuration::of_case(case.key());
    let capacity = summary
        .capacity
        .iter()
        .find(|capacity| Configuration::new(&capacity.variant, &capacity.point) == configuration);
    let is_above_capacity = capacity.is_some_and(|capacity| match capacity.load {
        Some(load) => load_level(case.load.pace) > load_level(load.pace),
        None => true,
    });
    is_above_capacity || worst_gate(summary, case).is_some_and(|gate| gate.verdict != Verdict::Pass)
}

fn capacity_data(summary: &Summary, case: &CaseSummary) -> Option<Value> {
    let capacity = summary.capacity.iter().find(|capacity| capacity.case_key() == Some(case.key()))?;
    Some(json!({"limit_found": capacity.limit_found}))
}

fn counterpart(baseline: &Baseline, case: &CaseSummary) -> Option<usize> {
    baseline.summary.cases.iter().position(|old| case.key().matches_baseline(old.key()))
}

fn baseline_data(baseline: &Baseline) -> Value {
    let cases_with_curves = baseline.summary.cases.iter().zip(&baseline.curves);
    let cases: Vec<_> = cases_with_curves.map(|(case, curves)| common_fields(case, curves)).collect();
    json!({"name": escape_for_terminal(&baseline.summary.name), "cases": cases})
}
