//! Applies the spec's gates to one case.
//!
//! `absolute` judges the bounds `at_most` and `at_least`, and `regression` judges `max_regression` against a reference.
//! Both ask `uncertainty` whether the measured figure can be trusted.

mod absolute;
mod comparison;
mod regression;
mod relative_change;
mod statistics;
mod uncertainty;

pub(crate) use self::comparison::{MAIN_METRICS, confidence_interval};
pub(super) use self::comparison::{Reference, ReferenceCase, compare_main_metrics, gate_result};
use super::format::{CaseSummary, GateResult, Verdict};
use crate::{
    metric::{Metric, Scalar},
    spec::{Comparability, Gate},
};

/// Returns a result for each bound of each gate that applies to the case.
pub(super) fn judge(case: &CaseSummary, reference: Reference, gates: &[Gate]) -> Vec<GateResult> {
    let has_reference = !matches!(reference, Reference::None);
    let mut results = Vec::new();
    for gate in gates.iter().filter(|gate| gate.applies_to(&case.name)) {
        let Some(metric) = Metric::parse(&gate.metric) else {
            results.push(gate_result(&gate.metric, case, Verdict::Inconclusive, "this inferlab has no such metric"));
            continue;
        };
        if gate.has_absolute_bound() && (has_reference || !gate.is_on_metric(Scalar::OutputMatch)) {
            results.push(absolute::judge(gate, metric, case, reference));
        }
        if has_reference && let Some(allowance) = &gate.max_regression {
            results.push(regression::judge(metric, allowance.fraction(), case, reference));
        }
    }
    results.extend(judge_failed_requests(case, reference, gates));
    results
}

/// Returns a failing result if any request failed, unless a gate says how many may.
pub(super) fn judge_failed_requests(case: &CaseSummary, reference: Reference, gates: &[Gate]) -> Option<GateResult> {
    let failed = case.pooled.requests.failed;
    let attempted = case.pooled.requests.attempted;

    // A regression gate says nothing about repeats that the reference lacks, or about two cases that both fail outright.
    let reference_covers_case = match reference {
        Reference::None => true,
        Reference::Incomparable(_) => false,
        Reference::Case(reference) => reference.case.load.repeats >= case.load.repeats,
    };
    let comparability = if failed < attempted && reference_covers_case {
        Comparability::Comparable
    } else {
        Comparability::Incomparable
    };
    let are_allowed = gates.iter().any(|gate| gate.applies_to(&case.name) && gate.allows_failures(comparability));
    if failed == 0 || are_allowed {
        return None;
    }

    let reason = format!("{failed} of {attempted} requests failed; an `at_most` on `error_rate` would allow some");
    Some(GateResult { at_most: Some(0.0), ..gate_result(Scalar::ErrorRate.name(), case, Verdict::Fail, reason) })
}
