//! Finds the reasons why a regression gate cannot take a change as it was measured.

use super::{
    comparison::{Reference, ReferenceCase, values_of},
    relative_change::RelativeChange,
    repeat_noise::{Pairing, RepeatValues},
    shares::{lowered_share, other_questions},
    statistics::Stopping,
    uncertainty::Uncertainty,
    unfinished_sessions::shorter_prompts,
};
use crate::{
    analysis::format::{CaseSummary, Verdict},
    metric::{Metric, Tag},
};

/// A case did less work than its reference if its outputs had less than this share of the reference's tokens.
const MIN_OUTPUT_SHARE: f64 = 0.9;

/// Returns why the verdict of a change does not stand, if it does not.
pub(super) fn objection(
    metric: Metric,
    allowance: f64,
    change: &RelativeChange,
    case: &CaseSummary,
    reference: ReferenceCase,
) -> Option<String> {
    let objection = if change.verdict(metric.worse_direction(), allowance) == Verdict::Fail {
        objection_to_failure(metric, allowance, change, case, reference)
    } else {
        objection_to_pass(metric, allowance, case, reference)
    };
    objection.or_else(|| other_questions(metric, case, reference.case).filter(|_| !change.has_interval()))
}

/// Returns why one run of a reference could hide that a case is worse, if it could.
pub(super) fn flaw_in_reference(metric: Metric, case: &CaseSummary, run: &CaseSummary) -> Option<String> {
    uncertainty_in_reference(metric, run)
        .or_else(|| failures_in_reference(run))
        .or_else(|| lowered_share(metric, run))
        .or_else(|| shorter_outputs(metric, case, run))
        .or_else(|| shorter_prompts(metric, case, run))
}

/// Returns why a case that looks no worse than its reference may still be worse.
fn objection_to_pass(metric: Metric, allowance: f64, case: &CaseSummary, reference: ReferenceCase) -> Option<String> {
    Uncertainty::of(metric, case)
        .map(|uncertainty| uncertainty.reason)
        .or_else(|| flaw_in_reference(metric, case, reference.case))
        .or_else(|| Reference::Case(reference).cache_mismatch(metric))
        .or_else(|| worse_later_repeats(metric, allowance, case, reference.repeat_limit(case)?))
}

/// Returns an objection if the repeats that the reference lacks are clearly worse than those that were compared.
fn worse_later_repeats(metric: Metric, allowance: f64, case: &CaseSummary, compared_count: usize) -> Option<String> {
    let (compared, later) =
        case.each_repeat().split_at_checked(compared_count).filter(|(_, later)| !later.is_empty())?;
    let is_worse = match [later, compared].map(|repeats| values_of(metric, repeats, "")) {
        [Ok(case), Ok(reference)] => {
            let change =
                RelativeChange::estimate(&[RepeatValues { case, reference }], Pairing::Independent, Stopping::Fixed);
            change.verdict(metric.worse_direction(), allowance) == Verdict::Fail
        }
        _ => true,
    };
    is_worse.then(|| {
        format!(
            "it is worse in its last {} of {} repeats, which the reference lacks; make the reference again with as many",
            later.len(),
            case.load.repeats
        )
    })
}

/// Returns why a case that looks worse than its reference may not be.
fn objection_to_failure(
    metric: Metric,
    allowance: f64,
    change: &RelativeChange,
    case: &CaseSummary,
    reference: ReferenceCase,
) -> Option<String> {
    let own_uncertainty = Uncertainty::of(metric, case).map(|uncertainty| uncertainty.reason);
    if let Some(reason) = own_uncertainty.or_else(|| uncertainty_in_reference(metric, reference.case)) {
        // A reference that was only delayed looks worse than it is, which makes the regression look smaller, not larger.
        let may_reference_be_worse = Uncertainty::of(metric, reference.case).is_some_and(|other| other.may_be_worse);
        if may_reference_be_worse || !fails_at_its_best(metric, allowance, change, case) {
            return Some(reason);
        }
    }
    let was_reference_warmer =
        reference.runs().any(|run| run.pooled.metrics.cached_ratio > case.pooled.metrics.cached_ratio);
    if was_reference_warmer { Reference::Case(reference).cache_mismatch(metric) } else { None }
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

fn uncertainty_in_reference(metric: Metric, reference: &CaseSummary) -> Option<String> {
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
