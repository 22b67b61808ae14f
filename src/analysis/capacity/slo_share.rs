//! Decides whether a load met the SLO when no gate says how many of its requests must be good.

use statrs::distribution::{Binomial, DiscreteCDF};

use crate::{
    analysis::{
        format::{CaseSummary, GateResult, GroupSummary, IssueScope, Manifest, Verdict},
        gates::{gate_result, judge_at_least},
    },
    metric::{Dimension, Scalar},
    spec::{Gate, Selector},
};

/// A load meets the SLO if at least this percentage of its requests does.
pub(super) const MIN_GOOD_PERCENT: u64 = 95;
const MIN_GOOD_RATIO: f64 = MIN_GOOD_PERCENT as f64 / 100.0;
/// Misses are taken for chance if a server that just meets the SLO would have as many this often.
const MIN_CHANCE: f64 = 0.05;

pub(super) fn has_slo(manifest: &Manifest) -> bool {
    manifest.slo.is_some() || !manifest.class_slos.is_empty()
}

/// Returns the result for the whole case, and one for each class that falls short. There are none without an SLO. A gate
/// that bounds `good_ratio` takes their place, for the whole case or for the class that it selects.
pub(crate) fn slo_checks(case: &CaseSummary, manifest: &Manifest) -> Vec<GateResult> {
    let sets_a_share =
        |gate: &&Gate| gate.is_on_metric(Scalar::GoodRatio) && gate.at_least.is_some() && gate.applies_to(case.key());
    let selectors = Vec::from_iter(manifest.gates.iter().filter(sets_a_share).map(Gate::request_selector));
    if !has_slo(manifest) || selectors.contains(&None) {
        return Vec::new();
    }

    // A small class could miss its SLO entirely, and hardly show in the share of all requests.
    let classes = case.breakdowns.get(&Dimension::Class).into_iter().flatten();
    let ungated_classes = classes.filter(|class| !selectors.contains(&Some(class_selector(&class.value))));
    let class_checks = ungated_classes.filter_map(|class| check_class(case, class));

    // A class's own gate may allow more misses than the whole case could hold.
    let is_whole_class = |selector: &Selector| selector.class.as_deref().map(class_selector).as_ref() == Some(selector);
    let has_gated_class =
        selectors.iter().flatten().any(|selector| is_whole_class(selector) && case.select(selector).is_some());
    let whole_case = (!has_gated_class).then(|| check_whole_case(case));
    whole_case.into_iter().chain(class_checks).collect()
}

/// Returns whether a case fell short of the SLO by so few requests that another run might meet it.
pub(super) fn may_have_failed_by_chance(case: &CaseSummary) -> bool {
    let Some(share) = case.pooled.metrics.good_ratio.filter(|&share| share < MIN_GOOD_RATIO) else { return false };
    let requests = case.pooled.requests.sampled();
    let good_requests = (share * requests as f64).round() as u64;
    Binomial::new(MIN_GOOD_RATIO, requests).is_ok_and(|binomial| binomial.cdf(good_requests) >= MIN_CHANCE)
}

fn class_selector(name: &str) -> Selector {
    Selector { class: Some(name.into()), ..Selector::default() }
}

fn check_whole_case(case: &CaseSummary) -> GateResult {
    let mut whole_case = judge_at_least(Scalar::GoodRatio, MIN_GOOD_RATIO, case);
    if let (Verdict::Fail, Some(share)) = (whole_case.verdict, whole_case.measured.value) {
        whole_case.reason = describe_shortfall(share, "the requests");
    }
    whole_case
}

fn check_class(case: &CaseSummary, class: &GroupSummary) -> Option<GateResult> {
    let name = &class.value;
    let (verdict, reason) = match class.metrics.good_ratio {
        Some(share) if share >= MIN_GOOD_RATIO => return None,
        Some(share) => {
            let may_look_worse = case.has_issue(IssueScope::Latencies) || case.has_issue(IssueScope::Machine);
            let verdict = if may_look_worse { Verdict::Inconclusive } else { Verdict::Fail };
            (verdict, describe_shortfall(share, &format!("class `{name}`")))
        }
        None => (Verdict::Inconclusive, format!("the replies of class `{name}` cannot be held to the SLO")),
    };
    let mut result = gate_result(Scalar::GoodRatio.name(), case, verdict, reason);
    result.selector = Some(class_selector(name));
    result.at_least = Some(MIN_GOOD_RATIO);
    result.measured.value = class.metrics.good_ratio;
    result.measured.interval = None;
    Some(result)
}

fn describe_shortfall(share: f64, subject: &str) -> String {
    // The small addition keeps a share such as 0.57 from being rounded down to 56%.
    format!("{}% of {subject} met the SLO, and {MIN_GOOD_PERCENT}% must", (100.0 * share + 1e-9).floor())
}
