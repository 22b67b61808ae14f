//! Judges a gate's `max_regression`: whether a case is worse than its reference by more than an allowance.

use super::{
    advice::explain_undecided,
    comparison::{Reference, ReferenceCase, describe_change, gate_result, measure_change},
    objections::{flaw_in_reference, objection},
    relative_change::{NoiseSource, RelativeChange},
    uncertainty::Uncertainty,
};
use crate::{
    analysis::format::{CaseSummary, GateResult, Verdict},
    metric::Metric,
};

/// Judges one metric. `allowance` is a share of the reference's value.
pub(super) fn judge(metric: Metric, allowance: f64, case: &CaseSummary, reference: Reference) -> GateResult {
    let Reference::Case(whole) = reference else { return judge_against(metric, allowance, case, reference) };

    // An earlier run with a flaw must not block a gate for as long as it stays in the baseline.
    let is_sound = |run: &&CaseSummary| flaw_in_reference(metric, case, run).is_none();
    let earlier: Vec<&CaseSummary> = whole.earlier.iter().copied().filter(is_sound).collect();
    let sound = Reference::Case(ReferenceCase { earlier: &earlier, ..whole });
    let mut result = judge_against(metric, allowance, case, sound);
    if earlier.len() < whole.earlier.len() {
        let left_out = whole.earlier.len() - earlier.len();
        result.reason +=
            &format!("; {left_out} of the baseline's earlier runs could hide a regression, and did not count");
    }
    result
}

fn judge_against(metric: Metric, allowance: f64, case: &CaseSummary, reference: Reference) -> GateResult {
    let mut result = match (measure_change(metric, case, reference), reference) {
        (Ok(change), Reference::Case(reference)) => judge_change(metric, allowance, &change, case, reference),
        (change, _) => unmeasured(metric, case, change.err().unwrap_or_default()),
    };
    result.max_regression = Some(allowance);
    result
}

fn unmeasured(metric: Metric, case: &CaseSummary, reason: String) -> GateResult {
    // If the figure is missing, a validity issue may name the cause.
    let uncertainty = Uncertainty::of(metric, case).filter(|_| case.pooled.value(metric).is_none());
    let reason = uncertainty.map_or(reason, |uncertainty| uncertainty.reason);
    let mut result = gate_result(&metric.to_string(), case, Verdict::Inconclusive, reason);
    result.measured.interval = None;
    result
}

fn judge_change(
    metric: Metric,
    allowance: f64,
    change: &RelativeChange,
    case: &CaseSummary,
    reference: ReferenceCase,
) -> GateResult {
    let result_with = |verdict, reason| gate_result(&metric.to_string(), case, verdict, reason);
    let worse = metric.worse_direction();
    let verdict = change.verdict(worse, allowance);
    // Another variant repeats as often as the case does.
    let repeat_limit = reference.repeat_limit(case).filter(|_| !reference.is_in_same_run);
    let repeat_limit = repeat_limit.map_or(u32::MAX, |limit| limit as u32);

    let result = match objection(metric, allowance, change, case, reference) {
        Some(reason) => result_with(Verdict::Inconclusive, reason),
        None if verdict == Verdict::Inconclusive => {
            let source = match change.main_noise_source() {
                NoiseSource::Repeats if repeat_limit < case.load.max_repeats() => NoiseSource::ReferenceRepeats,
                source => source,
            };
            let reason = explain_undecided(change, source, worse, allowance, &case.load);
            GateResult { decidable_allowance: change.decidable_allowance(worse), ..result_with(verdict, reason) }
        }
        None => result_with(verdict, explain_decided(verdict, change, case, repeat_limit)),
    };
    let is_clear = change.is_decided_against_each_level(worse, allowance);
    let needs_more_repeats = !is_clear && case.load.repeats < repeat_limit;
    GateResult { measured: describe_change(metric, case, change), needs_more_repeats, ..result }
}

fn explain_decided(verdict: Verdict, change: &RelativeChange, case: &CaseSummary, repeat_limit: u32) -> String {
    let side = if verdict == Verdict::Pass { "within" } else { "beyond" };
    let mut reason = if change.has_interval() {
        format!("its interval is {side} the allowance")
    } else {
        format!("it is {side} the allowance; with one repeat, only the two points were compared")
    };
    if repeat_limit < case.load.repeats {
        reason += &format!("; the reference has only {repeat_limit} of its {} repeats", case.load.repeats);
    }
    reason
}
