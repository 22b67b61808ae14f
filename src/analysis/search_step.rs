//! The checks that a search adds to the spec's gates: that each load was really sent, and that the server kept up with it.

use super::{
    format::{CaseSummary, GateResult, IssueScope, Verdict},
    gates::gate_result,
    stats::{Backlog, CaseStats},
    validity::{LagBounds, MIN_SENT_SHARE, RateShortfall},
};
use crate::{metric::Scalar, request::FailureKind};

/// Returns a result for each check that does not pass.
pub(super) fn checks(case: &CaseSummary, stats: &CaseStats) -> impl Iterator<Item = GateResult> {
    [check_sent_rate(case), check_streams(case), check_backlog(case, stats)].into_iter().flatten()
}

/// Returns whether the server became unreachable, or did not recover after the step. That is not a limit of its speed.
pub(super) fn is_server_lost(case: &CaseSummary, stats: &CaseStats) -> bool {
    case.errors.iter().any(|group| group.kind == FailureKind::Connect)
        || stats.anomalies.bad_gateways > 0
        || case.has_issue(IssueScope::ServerLost)
}

fn check_sent_rate(case: &CaseSummary) -> Option<GateResult> {
    let RateShortfall { offered, sent } = RateShortfall::of(case)?;
    let (verdict, cause) = match case.load.pace.max_in_flight() {
        Some(_) => (Verdict::Fail, "`load.max_concurrency` held them back"),
        None => (Verdict::Inconclusive, "the client fell behind"),
    };
    let reason = format!("{} went out at {sent:.1} a second and not at {offered:.1}, as {cause}", case.load.unit());
    // The metric counts requests, so a rate of sessions is no bound on it.
    let at_least = (!case.load.counts_sessions).then_some(MIN_SENT_SHARE * offered);
    Some(GateResult { at_least, ..gate_result(Scalar::SentRate.name(), case, verdict, reason) })
}

/// A closed loop that did not keep its streams busy shows nothing about its concurrency, whatever the gates are on.
fn check_streams(case: &CaseSummary) -> Option<GateResult> {
    let issue = case.validity_issues.iter().find(|issue| issue.scope == IssueScope::Load)?;
    let result = gate_result(Scalar::PeakConcurrency.name(), case, Verdict::Inconclusive, &issue.reason);
    (!case.load.pace.is_open_loop()).then_some(result)
}

pub(super) fn check_backlog(case: &CaseSummary, stats: &CaseStats) -> Option<GateResult> {
    let metric_name = Scalar::RequestsPerSecond.name();
    match stats.pooled.backlog()? {
        Backlog::Stable => None,
        Backlog::Unknown { needed_s } => {
            let reason = format!(
                "the step was too short to show whether a backlog grows; give it at least {} s with `load.duration` or `load.{}`",
                needed_s.ceil(),
                case.load.unit()
            );
            Some(gate_result(metric_name, case, Verdict::Inconclusive, reason))
        }
        Backlog::Growing { growth_ms } => {
            // A lagging client or a busy machine makes requests late too.
            let is_server_at_fault =
                !case.has_issue(IssueScope::Machine) && growth_ms > LagBounds::of(case).from_due_ms;
            let verdict = if is_server_at_fault { Verdict::Fail } else { Verdict::Inconclusive };
            let reason =
                format!("the server did not keep up: its backlog grew by {growth_ms:.0} ms of work during the step");
            Some(gate_result(metric_name, case, verdict, reason))
        }
    }
}
