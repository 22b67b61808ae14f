//! Applies the spec's gates to one case.
//!
//! `absolute` judges the bounds `at_most` and `at_least`, and `regression` judges `max_regression` against a reference.
//! Both ask `uncertainty` whether the measured figure can be trusted. `selection` narrows the case and its reference to
//! the requests that a gate's `where` selects. `relative_change` estimates a change, and takes the width of its interval
//! from `repeat_noise` and `run_noise`.

mod absolute;
mod advice;
mod baseline_precision;
mod comparison;
mod objections;
mod regression;
mod relative_change;
mod repeat_noise;
mod run_noise;
mod scale;
mod selection;
mod shares;
#[cfg(test)]
mod simulation;
mod statistics;
mod uncertainty;
mod unfinished_sessions;

pub(super) use self::absolute::judge_at_least;
pub(super) use self::baseline_precision::{BaselineFitness, baseline_fitness};
pub(crate) use self::comparison::{MAIN_METRICS, confidence_interval};
pub(super) use self::comparison::{
    Reference, ReferenceCase, compare_main_metrics, differs_between_repeats, gate_result,
};
use self::selection::with_selected;
pub(super) use self::{comparison::confidence_interval_of, uncertainty::too_few_samples};
use super::format::{CaseSummary, GateResult, Verdict};
use crate::{
    metric::{Metric, Scalar},
    spec::{Comparability, Gate},
};

/// Returns a result for each bound of each gate that applies to the case.
pub(super) fn judge(case: &CaseSummary, reference: Reference, gates: &[Gate]) -> Vec<GateResult> {
    let mut results = Vec::new();
    for gate in gates {
        let gate_results = with_selected(gate, case, reference, |case, reference| judge_bounds(gate, case, reference));
        for result in gate_results.into_iter().flatten() {
            results.push(GateResult { selector: gate.request_selector(), ..result });
        }
    }
    results.extend(judge_failed_requests(case, reference, gates));
    results
}

fn judge_bounds(gate: &Gate, case: &CaseSummary, reference: Reference) -> Vec<GateResult> {
    let Some(metric) = Metric::parse(&gate.metric) else {
        return vec![gate_result(&gate.metric, case, Verdict::Inconclusive, "this inferlab has no such metric")];
    };
    let has_reference = !matches!(reference, Reference::None);
    let mut results = Vec::new();
    if gate.has_absolute_bound() && (has_reference || !gate.is_on_metric(Scalar::OutputMatch)) {
        results.push(absolute::judge(gate, metric, case, reference));
    }
    if has_reference && let Some(allowance) = &gate.max_regression {
        results.push(regression::judge(metric, allowance.fraction(), case, reference));
    }
    results
}

/// Returns a failing result if any request failed, unless a gate that judges that request says how many may.
pub(super) fn judge_failed_requests(case: &CaseSummary, reference: Reference, gates: &[Gate]) -> Option<GateResult> {
    let failed = case.pooled.requests.failed;
    let attempted = case.pooled.requests.attempted;

    let mut covered_selectors = Vec::new();
    for gate in gates {
        let allows_failures = with_selected(gate, case, reference, |case, reference| {
            gate.allows_failures(comparability(case, reference))
        });
        if allows_failures == Some(true) {
            // A gate on the whole case covers every failure.
            covered_selectors.push(gate.request_selector()?);
        }
    }
    let mut uncovered = failed;
    for (selectors, count) in &case.selected_failures {
        if selectors.iter().any(|selector| covered_selectors.contains(selector)) {
            uncovered -= count;
        }
    }
    if uncovered == 0 {
        return None;
    }

    let place = if covered_selectors.is_empty() { "" } else { " outside the `where` of the gates that allow failures" };
    let skipped = match case.pooled.requests.skipped {
        0 => String::new(),
        count => format!(", and {count} later turns were skipped"),
    };
    let reason = format!(
        "{uncovered} of {attempted} requests failed{place}{skipped}; an `at_most` on `error_rate` would allow some"
    );
    Some(GateResult { at_most: Some(0.0), ..gate_result(Scalar::ErrorRate.name(), case, Verdict::Fail, reason) })
}

/// A regression gate says nothing about repeats that the reference lacks, or about two cases that both fail outright.
fn comparability(case: &CaseSummary, reference: Reference) -> Comparability {
    let reference_covers_case = match reference {
        Reference::None => true,
        Reference::Incomparable(_) => false,
        Reference::Case(reference) => {
            let has_all_repeats = reference.repeat_limit(case).is_none_or(|limit| limit >= case.load.repeats as usize);
            has_all_repeats && reference.case.pooled.requests.attempted > 0
        }
    };
    let has_success = case.pooled.requests.ok > 0;
    if has_success && reference_covers_case { Comparability::Comparable } else { Comparability::Incomparable }
}

/// Returns why a case's value of a metric cannot be taken as it is, if it cannot.
pub(super) fn doubt_about(metric: Metric, case: &CaseSummary) -> Option<String> {
    uncertainty::Uncertainty::of(metric, case).map(|uncertainty| uncertainty.reason)
}
