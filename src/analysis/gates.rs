//! Holds each case to the gates.

use super::{CaseSummary, GateResult, Scope, Verdict};
use crate::{
    metric::{Metric, Plain, Series},
    spec::Gate,
};

/// Every gate on every case that it applies to, and the verdict that follows.
pub(crate) fn judge(cases: &[CaseSummary], gates: &[Gate]) -> (Vec<GateResult>, Verdict) {
    let no_failures = Gate { metric: Plain::ErrorRate.name().into(), at_most: Some(0.0), at_least: None, case: None };
    let mut results = Vec::new();
    for case in cases {
        let own: Vec<&Gate> = gates.iter().filter(|gate| gate.applies_to(&case.name)).collect();
        results.extend(own.iter().map(|gate| test(gate, case)));
        let allows_failures = own.iter().any(|gate| gate.metric == no_failures.metric && gate.at_most.is_some());
        if case.requests.failed > 0 && !allows_failures {
            let (failed, attempted) = (case.requests.failed, case.requests.attempted);
            let reason = format!("{failed} of {attempted} requests failed; a gate on `error_rate` would allow some");
            results.push(GateResult { reason, verdict: Verdict::Fail, ..test(&no_failures, case) });
        }
    }
    let verdict = results.iter().map(|result| result.verdict).max().unwrap_or(Verdict::Pass);
    (results, verdict)
}

fn test(gate: &Gate, case: &CaseSummary) -> GateResult {
    let metric = Metric::parse(&gate.metric);
    let value = metric.and_then(|metric| case.value(metric));
    let (verdict, reason) =
        match (value, metric.and_then(|metric| doubt(metric, case).or_else(|| too_few_samples(metric, case)))) {
            (None, _) => (Verdict::Inconclusive, "it was not measured".into()),
            (_, Some(reason)) => (Verdict::Inconclusive, reason),
            (Some(value), _) if gate.at_most.is_some_and(|most| value > most) => {
                (Verdict::Fail, "it is above its bound".into())
            }
            (Some(value), _) if gate.at_least.is_some_and(|least| value < least) => {
                (Verdict::Fail, "it is below its bound".into())
            }
            _ => (Verdict::Pass, "it is within its bound".into()),
        };
    GateResult {
        metric: gate.metric.clone(),
        case: case.name.clone(),
        at_most: gate.at_most,
        at_least: gate.at_least,
        value,
        verdict,
        reason,
    }
}

fn doubt(metric: Metric, case: &CaseSummary) -> Option<String> {
    let concerns = |scope| match (scope, metric) {
        (Scope::All, _) => true,
        (Scope::Latencies, Metric::Of(series, _)) => series.is_time() && series != Series::SendDelay,
        (Scope::Gaps, Metric::Of(series, _)) => matches!(series, Series::Tpot | Series::Itl),
        (_, Metric::Plain(_)) => false,
    };
    case.doubts.iter().find(|doubt| concerns(doubt.scope)).map(|doubt| doubt.reason.clone())
}

/// With fewer than 1 / (1 − p) samples, a percentile is only the maximum under another name.
fn too_few_samples(metric: Metric, case: &CaseSummary) -> Option<String> {
    let Metric::Of(series, statistic) = metric else { return None };
    let (needed, count) = (1000 / (1000 - statistic.per_mille()?), case.metrics.series(series)?.count);
    (count < needed)
        .then(|| format!("a {} needs {needed} samples and there are {count}; raise `load.requests`", statistic.name()))
}
