//! The rules for comparing shares of requests, such as `accuracy`, which move in steps of one request.

use super::statistics::Stopping;
use crate::{
    analysis::format::{CaseSummary, Figures, IssueScope},
    metric::{Metric, Scalar},
    request::Check,
};

/// What happened to none of n requests may still happen to this many in n, at 95% confidence.
const RULE_OF_THREE: f64 = 3.0;

/// Returns why a case may be worse than `reference` although its share is as high, if it may.
///
/// Failed requests and truncated prompts only lower a share. So they cannot flatter a case's own figure, but they
/// would hide a regression against it.
pub(super) fn lowered_share(metric: Metric, reference: &CaseSummary) -> Option<String> {
    let counts = reference.pooled.checks.of(check_of(metric)?)?;
    if counts.no_reply > 0 {
        return Some(format!(
            "in the reference, {} of {} checked requests had no reply, which lowers its `{metric}`; make it again",
            counts.no_reply, counts.checked
        ));
    }
    if counts.passed == 0 {
        return Some(format!(
            "in the reference, none of {} checked replies passed ({} were cut off), so nothing can be worse",
            counts.checked, counts.cut_off
        ));
    }
    let issue = reference.validity_issues.iter().find(|issue| issue.scope == IssueScope::Work)?;
    Some(format!("in the reference, {}", issue.reason))
}

/// Returns a reason if a check's shares are two points of other questions, whose difference may be mere sampling.
pub(super) fn other_questions(metric: Metric, case: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    let check = check_of(metric)?;
    let count = case.each_repeat()[0].checks.of(check)?.checked;
    let reference_count = reference.each_repeat()[0].checks.of(check)?.checked;
    (count != reference_count).then(|| {
        format!(
            "it checked {count} requests, and the reference {reference_count}; set `load.requests` in place of \
             `load.duration`, or set `load.repeats`"
        )
    })
}

/// Returns the least margin of a share's interval over these repeats, or `None` for any other metric.
///
/// Small repeats often have just the same share by chance, so their spread alone would claim too much.
pub(super) fn least_margin_of_share(metric: Metric, repeats: &[Figures], stopping: Stopping) -> Option<f64> {
    let count: u64 = match check_of(metric) {
        Some(check) => repeats.iter().filter_map(|figures| figures.checks.of(check)).map(|counts| counts.checked).sum(),
        None if metric == Metric::Scalar(Scalar::GoodRatio) && stopping == Stopping::Adaptive => {
            repeats.iter().map(|figures| figures.requests.sampled()).sum()
        }
        None => return None,
    };
    Some(RULE_OF_THREE / count.max(1) as f64)
}

fn check_of(metric: Metric) -> Option<Check> {
    Check::ALL.into_iter().find(|&check| metric == Metric::Scalar(Scalar::of_check(check)))
}
