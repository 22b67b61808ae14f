//! Judges a gate's `at_most` and `at_least` bounds.

use super::{
    comparison::{Reference, gate_result, interval_of_repeats},
    uncertainty::{self, Uncertainty},
};
use crate::{
    analysis::format::{CaseSummary, GateResult, Verdict},
    metric::{Direction, Metric, Scalar},
    spec::Gate,
};

pub(super) fn judge(gate: &Gate, metric: Metric, case: &CaseSummary, reference: Reference) -> GateResult {
    let (verdict, reason) = decide(gate, metric, case, reference);
    GateResult {
        at_most: gate.at_most,
        at_least: gate.at_least,
        needs_more_repeats: may_change_with_more_repeats(gate, metric, case, verdict),
        ..gate_result(&gate.metric, case, verdict, reason)
    }
}

/// Returns whether a percentile still lacks samples, or a bound lies inside the interval of the repeats.
fn may_change_with_more_repeats(gate: &Gate, metric: Metric, case: &CaseSummary, verdict: Verdict) -> bool {
    if case.pooled.sample_shortage(metric).is_some() {
        return verdict == Verdict::Inconclusive;
    }
    let Some([low, high]) = interval_of_repeats(metric, case) else { return false };
    is_above(low, gate) != is_above(high, gate) || is_below(low, gate) != is_below(high, gate)
}

/// Judges a bound that no gate of the spec states.
pub(crate) fn judge_at_least(metric: Scalar, bound: f64, case: &CaseSummary) -> GateResult {
    let gate = Gate { metric: metric.name().into(), at_least: Some(bound), ..Gate::default() };
    judge(&gate, Metric::Scalar(metric), case, Reference::None)
}

/// Returns the verdict and its reason.
fn decide(gate: &Gate, metric: Metric, case: &CaseSummary, reference: Reference) -> (Verdict, String) {
    if gate.is_on_metric(Scalar::OutputMatch)
        && case.pooled.value(metric).is_none()
        && let Some(reason) = explain_missing_output_match(case, reference)
    {
        return (Verdict::Inconclusive, reason);
    }

    let (verdict, reason) = check_bounds(gate, metric, case);
    match reference.cache_mismatch(metric) {
        Some(mismatch) if verdict == Verdict::Pass => (Verdict::Inconclusive, mismatch),
        _ => (verdict, reason),
    }
}

fn explain_missing_output_match(case: &CaseSummary, reference: Reference) -> Option<String> {
    match reference {
        Reference::Incomparable(reason) => Some(reason.into()),
        Reference::Case(_) if case.pooled.requests.ok > 0 => Some(
            "no output is of a prompt that the reference sent too; make the baseline with this gate in its spec, so that its prompts are not salted".into(),
        ),
        _ => None,
    }
}

/// Returns the verdict and its reason, from the case's own figures.
fn check_bounds(gate: &Gate, metric: Metric, case: &CaseSummary) -> (Verdict, String) {
    let uncertainty = Uncertainty::of(metric, case);

    if let Some(shortage) = uncertainty::too_few_samples(metric, &case.pooled, "") {
        let is_error_bounded = uncertainty.as_ref().is_none_or(|uncertainty| uncertainty.best_value.is_some());
        if is_error_bounded && gate.at_most.is_some_and(|bound| uncertainty::is_surely_above(bound, metric, case)) {
            return (Verdict::Fail, "too many of its samples are above its bound".into());
        }
        return (Verdict::Inconclusive, uncertainty.map_or(shortage, |uncertainty| uncertainty.reason));
    }

    if let Some(uncertainty) = uncertainty {
        if uncertainty.best_value.is_some_and(|best| is_on_worse_side(best, metric, gate)) {
            return (Verdict::Fail, "it is beyond its bound, whatever its doubts".into());
        }
        return (Verdict::Inconclusive, uncertainty.reason);
    }

    match case.pooled.value(metric) {
        None => (Verdict::Inconclusive, "it was not measured".into()),
        Some(value) if is_above(value, gate) => (Verdict::Fail, "it is above its bound".into()),
        Some(value) if is_below(value, gate) => (Verdict::Fail, "it is below its bound".into()),
        Some(_) => (Verdict::Pass, "it is within its bound".into()),
    }
}

fn is_above(value: f64, gate: &Gate) -> bool {
    gate.at_most.is_some_and(|bound| value > bound)
}

fn is_below(value: f64, gate: &Gate) -> bool {
    gate.at_least.is_some_and(|bound| value < bound)
}

/// Returns whether a value is outside the gate's bounds, on the side on which the metric is worse.
fn is_on_worse_side(value: f64, metric: Metric, gate: &Gate) -> bool {
    match metric.worse_direction() {
        Direction::Higher => is_above(value, gate),
        Direction::Lower => is_below(value, gate),
        Direction::Either => is_above(value, gate) || is_below(value, gate),
    }
}
