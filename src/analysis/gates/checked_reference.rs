//! Finds the references whose share in an output check is too low to hold another case to.

use crate::{
    analysis::format::{CaseSummary, IssueScope},
    metric::{Metric, Scalar},
    request::Check,
};

/// Returns why a case may be worse than `reference` although its share is as high, if it may.
///
/// Failed requests and truncated prompts only lower a share. So they cannot flatter a case's own figure, but they
/// would hide a regression against it.
pub(super) fn lowered_share(metric: Metric, reference: &CaseSummary) -> Option<String> {
    let check = Check::ALL.into_iter().find(|&check| metric == Metric::Scalar(Scalar::of_check(check)))?;
    let counts = reference.pooled.checks.of(check)?;
    if counts.no_reply > 0 {
        return Some(format!(
            "in the reference, {} of {} checked requests had no reply, which lowers its `{metric}`; make it again",
            counts.no_reply, counts.checked
        ));
    }
    let issue = reference.validity_issues.iter().find(|issue| issue.scope == IssueScope::Work)?;
    Some(format!("in the reference, {}", issue.reason))
}
