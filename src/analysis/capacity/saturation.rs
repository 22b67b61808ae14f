//! Decides when `load.stop_when_saturated` skips a variant's higher loads, and keeps gates from passing on those loads.

use crate::{
    analysis::{
        format::{CaseSummary, GateResult, IssueScope, Manifest, Saturation, Summary, Verdict},
        gates::gate_result,
        search_step,
        stats::CaseStats,
    },
    case_key::CaseKey,
    metric::{Metric, Scalar, ratio},
    spec::Gate,
};

/// Throughput is still rising if it rose by this share.
const MIN_GAIN: f64 = 0.05;
/// After a small step in the load, it is enough that throughput rose by this share of that step.
const MIN_GAIN_PER_LOAD_GAIN: f64 = 0.1;
/// An open loop that completed this share of its requests' rate was not limited by the server.
const MIN_COMPLETED_SHARE: f64 = 0.9;
/// Two cases are compared by the first of these that both have. The steady rates do not depend on a case's length.
const THROUGHPUTS: [Scalar; 4] = [
    Scalar::SteadyOutputTokensPerSecond,
    Scalar::SteadyRequestsPerSecond,
    Scalar::OutputTokensPerSecond,
    Scalar::RequestsPerSecond,
];

/// Returns what shows that a case saturated the server, if anything does. `previous` had the next lower load.
pub(crate) fn explain_saturation(
    case: &CaseSummary,
    stats: &CaseStats,
    previous: Option<&CaseSummary>,
) -> Option<String> {
    if search_step::check_backlog(case, stats).is_some_and(|check| check.verdict == Verdict::Fail) {
        return Some(format!("the server's backlog grew at {}", case.name));
    }
    let previous = previous?;
    if !can_show_throughput(case) || !can_show_throughput(previous) || has_kept_up(case) {
        return None;
    }
    let gain_in = |metric| Some(ratio(case.pooled.value(metric)?, previous.pooled.value(metric)?)? - 1.0);
    let gain = THROUGHPUTS.into_iter().map(Metric::Scalar).find_map(gain_in)?;
    let load_gain = case.load.pace.level()? / previous.load.pace.level()? - 1.0;
    (gain < MIN_GAIN.min(MIN_GAIN_PER_LOAD_GAIN * load_gain))
        .then(|| format!("throughput changed by {:+.1}% from {} to {}", 100.0 * gain, previous.name, case.name))
}

/// Returns whether a case's throughput is the server's own doing.
fn can_show_throughput(case: &CaseSummary) -> bool {
    ![IssueScope::Load, IssueScope::Machine, IssueScope::All].into_iter().any(|scope| case.has_issue(scope))
}

/// Returns whether an open loop may have served all that it was offered. If it is too short for a steady rate, its
/// throughput shows only how long its last replies took.
fn has_kept_up(case: &CaseSummary) -> bool {
    let metrics = &case.pooled.metrics;
    let rates = metrics.steady_requests_per_s.zip(metrics.offered_requests_per_s);
    case.load.pace.is_open_loop() && rates.is_none_or(|(served, offered)| served >= MIN_COMPLETED_SHARE * offered)
}

pub(crate) fn saturation_warning(saturation: &Saturation) -> String {
    format!(
        "`load.stop_when_saturated` skipped {}, as {}; remove it to measure every load",
        saturation.skipped.join(", "),
        saturation.reason
    )
}

/// Returns an inconclusive result for each gate that applies to a skipped load, under the case that saturated the server.
///
/// Otherwise a slower server would saturate sooner, skip the loads at which it fails, and pass.
pub(crate) fn gates_on_skipped_loads(summary: &Summary, manifest: &Manifest) -> Vec<GateResult> {
    let has_baseline = summary.baseline.is_some();
    let mut results = Vec::new();
    for (index, variant) in manifest.variants.iter().enumerate() {
        let has_reference = index > 0 || has_baseline;
        let is_judged =
            |gate: &&Gate| (gate.limits_load() || has_reference) && gate.selects(&variant.selectable_values());
        for case in summary.cases.iter().filter(|case| variant.owns(case.key())) {
            results.extend(manifest.gates.iter().filter(is_judged).filter_map(|gate| skipped_result(gate, case)));
        }
    }
    results
}

fn skipped_result(gate: &Gate, case: &CaseSummary) -> Option<GateResult> {
    let skipped = case.saturation.as_ref()?.skipped.iter().map(String::as_str);
    let names: Vec<&str> = skipped.filter(|name| gate.applies_to(CaseKey { name, ..case.key() })).collect();
    if names.is_empty() {
        return None;
    }
    let reason = format!(
        "it was not measured at {}, which `load.stop_when_saturated` skipped; remove that key, or give the gate a `case`",
        names.join(", ")
    );
    let mut result = gate_result(&gate.metric, case, Verdict::Inconclusive, reason);
    result.measured.value = None;
    result.measured.interval = None;
    Some(GateResult {
        selector: gate.request_selector(),
        at_most: gate.at_most,
        at_least: gate.at_least,
        max_regression: gate.max_regression.as_ref().map(|allowance| allowance.fraction()),
        ..result
    })
}
