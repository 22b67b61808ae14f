//! Judges a gate's `max_regression`: whether a case is worse than its reference by more than an allowance.

use super::{
    advice::explain_undecided,
    comparison::{Reference, describe_change, gate_result, measure_change},
    relative_change::{NoiseSource, RelativeChange},
    shares::{lowered_share, other_questions},
    uncertainty::Uncertainty,
    unfinished_sessions::shorter_prompts,
};
use crate::{
    analysis::format::{CaseSummary, GateResult, Verdict},
    metric::{Metric, Tag},
};

/// A case did less work than its reference if its outputs had less than this share of the reference's tokens.
const MIN_OUTPUT_SHARE: f64 = 0.9;

/// Judges one metric. `allowance` is a share of the reference's value.
pub(super) fn judge(metric: Metric, allowance: f64, case: &CaseSummary, reference: Reference) -> GateResult {
    let result_with = |verdict, reason| GateResult {
        max_regression: Some(allowance),
        ..gate_result(&metric.to_string(), case, verdict, reason)
    };

    let change = match measure_change(metric, case, reference) {
        Ok(change) => change,
        Err(mut reason) => {
            // If the figure is missing, a validity issue may name the cause.
            if case.pooled.value(metric).is_none()
                && let Some(uncertainty) = Uncertainty::of(metric, case)
            {
                reason = uncertainty.reason;
            }
            let mut result = result_with(Verdict::Inconclusive, reason);
            result.measured.interval = None;
            return result;
        }
    };

    let verdict = change.verdict(metric.worse_direction(), allowance);
    let objection = if verdict == Verdict::Fail {
        objection_to_failure(metric, allowance, &change, case, reference)
    } else {
        objection_to_pass(metric, case, reference)
    };
    let objection = objection.or_else(|| objection_to_points(metric, &change, case, reference));
    let result = match objection {
        Some(reason) => result_with(Verdict::Inconclusive, reason),
        None if verdict == Verdict::Inconclusive => {
            let source = match change.main_noise_source() {
                NoiseSource::Repeats if has_uncompared_repeats(case, reference) => NoiseSource::ReferenceRepeats,
                source => source,
            };
            let worse = metric.worse_direction();
            let reason = explain_undecided(&change, source, worse, allowance, &case.load);
            GateResult { decidable_allowance: change.decidable_allowance(worse), ..result_with(verdict, reason) }
        }
        None => result_with(verdict, explain_decided(verdict, &change)),
    };
    let is_clear = change.is_decided_against_each_level(metric.worse_direction(), allowance);
    let needs_more_repeats = !is_clear && has_repeats_to_compare(case, reference);
    GateResult { measured: describe_change(metric, case, &change), needs_more_repeats, ..result }
}

/// Returns whether the reference has, or can still get, a counterpart for another repeat of the case.
fn has_repeats_to_compare(case: &CaseSummary, reference: Reference) -> bool {
    let Reference::Case(compared) = reference else { return false };
    compared.is_in_same_run || compared.repeat_limit(case).is_none_or(|limit| limit > case.load.repeats as usize)
}

/// Returns whether the reference has fewer repeats than the case may have, and so limits the comparison.
fn has_uncompared_repeats(case: &CaseSummary, reference: Reference) -> bool {
    let Reference::Case(compared) = reference else { return false };
    let limit = compared.repeat_limit(case).filter(|_| !compared.is_in_same_run);
    limit.is_some_and(|limit| limit < case.load.max_repeats() as usize)
}

fn explain_decided(verdict: Verdict, change: &RelativeChange) -> String {
    let side = if verdict == Verdict::Pass { "within" } else { "beyond" };
    if change.has_interval() {
        format!("its interval is {side} the allowance")
    } else {
        format!("it is {side} the allowance; with one repeat, only the two points were compared")
    }
}

/// Returns why two values without an interval cannot be compared at all.
fn objection_to_points(
    metric: Metric,
    change: &RelativeChange,
    case: &CaseSummary,
    reference: Reference,
) -> Option<String> {
    let Reference::Case(compared) = reference else { return None };
    other_questions(metric, case, compared.case).filter(|_| !change.has_interval())
}

/// Returns why a case that looks no worse than its reference may still be worse.
fn objection_to_pass(metric: Metric, case: &CaseSummary, reference: Reference) -> Option<String> {
    let Reference::Case(compared) = reference else { return None };
    compared.runs().rev().find_map(|run| {
        uncertainty_of_either(metric, case, run)
            .or_else(|| failures_in_reference(run))
            .or_else(|| lowered_share(metric, run))
            .or_else(|| reference.cache_mismatch(metric))
            .or_else(|| shorter_outputs(metric, case, run))
            .or_else(|| shorter_prompts(metric, case, run))
    })
}

/// Returns why a case that looks worse than its reference may not be.
fn objection_to_failure(
    metric: Metric,
    allowance: f64,
    change: &RelativeChange,
    case: &CaseSummary,
    reference: Reference,
) -> Option<String> {
    let Reference::Case(compared) = reference else { return None };
    for run in compared.runs().rev() {
        let Some(reason) = uncertainty_of_either(metric, case, run) else { continue };
        // A reference that was only delayed looks worse than it is, which makes the regression look smaller, not larger.
        let may_reference_be_worse = Uncertainty::of(metric, run).is_some_and(|other| other.may_be_worse);
        if may_reference_be_worse || !fails_at_its_best(metric, allowance, change, case) {
            return Some(reason);
        }
    }
    let was_reference_warmer =
        compared.runs().any(|run| run.pooled.metrics.cached_ratio > case.pooled.metrics.cached_ratio);
    if was_reference_warmer { reference.cache_mismatch(metric) } else { None }
}

/// Returns whether the case would fail even with the best value that its uncertainty allows.
fn fails_at_its_best(metric: Metric, allowance: f64, change: &RelativeChange, case: &CaseSummary) -> bool {
    let Some(measured) = case.pooled.value(metric) else { return false };
    let best = match Uncertainty::of(metric, case) {
        None => measured,
        Some(Uncertainty { best_value: Some(best), .. }) => best,
        Some(_) => return false,
    };
    let factor = if best == measured { 1.0 } else { best / measured };
    factor > 0.0 && change.scaled(factor).verdict(metric.worse_direction(), allowance) == Verdict::Fail
}

fn uncertainty_of_either(metric: Metric, case: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    if let Some(uncertainty) = Uncertainty::of(metric, case) {
        return Some(uncertainty.reason);
    }
    Uncertainty::of(metric, reference).map(|uncertainty| format!("in the reference, {}", uncertainty.reason))
}

fn failures_in_reference(reference: &CaseSummary) -> Option<String> {
    let failed = reference.pooled.requests.failed;
    let attempted = reference.pooled.requests.attempted;
    reference
        .has_many_failures()
        .then(|| format!("in the reference, {failed} of {attempted} requests failed; make it again"))
}

/// Returns an objection if the case's outputs were shorter, because that could hide a slower server.
fn shorter_outputs(metric: Metric, case: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    let share = case.pooled.metrics.output_length_ratio? / reference.pooled.metrics.output_length_ratio?;
    (share < MIN_OUTPUT_SHARE && metric.has_tag(Tag::FavoursShortOutputs)).then(|| {
        let percent = (100.0 * share).floor();
        let fix = if case.pooled.checks.is_empty() { "set `request.ignore_eos`, or gate" } else { "gate" };
        format!("its outputs had {percent}% of the reference's tokens; {fix} `tpot_ms`")
    })
}
