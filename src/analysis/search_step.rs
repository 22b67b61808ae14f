//! What a search asks of a rate beside the spec's gates: that it was sent, and that the server kept up with it.

use super::{Backlog, CaseStats, CaseSummary, GateResult, IssueScope, Verdict, validity::Lag, warnings};
use crate::{metric::Plain, request::FailureKind};

pub(super) fn checks(case: &CaseSummary, account: &CaseStats) -> impl Iterator<Item = GateResult> {
    [unsent_rate(case), backlog(case, account)].into_iter().flatten()
}

/// Whether the server, or its gateway, found nobody listening, or it did not recover after the step. That is no limit of its speed.
pub(super) fn is_server_lost(case: &CaseSummary, account: &CaseStats) -> bool {
    case.errors.iter().any(|group| group.kind == FailureKind::Connect)
        || account.anomalies.bad_gateways > 0
        || case.doubts.iter().any(|doubt| doubt.scope == IssueScope::ServerLost)
}

fn unsent_rate(case: &CaseSummary) -> Option<GateResult> {
    let (offered, sent) = warnings::unsent(case)?;
    let (verdict, cause) = match case.load.pace.most_in_flight() {
        Some(_) => (Verdict::Fail, "`load.max_concurrency` held them back"),
        None => (Verdict::Inconclusive, "the client fell behind"),
    };
    let reason = format!("requests went out at {sent:.1} a second and not at {offered:.1}, as {cause}");
    let at_least = Some(warnings::KEPT_UP * offered);
    Some(GateResult { at_least, ..GateResult::new(Plain::SentRate.name(), case, verdict, reason) })
}

fn backlog(case: &CaseSummary, account: &CaseStats) -> Option<GateResult> {
    // A client or a machine that was slow makes requests late too.
    let is_server_alone = !case.doubts.iter().any(|doubt| doubt.scope == IssueScope::Machine);
    let lag_ms = Lag::of(case).from_due_ms;
    let (verdict, reason) = match account.backlog(case)? {
        Backlog::Stable => return None,
        Backlog::Unknown { needed_s } => (
            Verdict::Inconclusive,
            format!(
                "the step was too short to show whether a backlog grows; give it at least {} s with `load.duration` or `load.requests`",
                needed_s.ceil()
            ),
        ),
        Backlog::Growing { growth_ms } => (
            if is_server_alone && growth_ms > lag_ms { Verdict::Fail } else { Verdict::Inconclusive },
            format!("the server did not keep up: its backlog grew by {growth_ms:.0} ms of work during the step"),
        ),
    };
    Some(GateResult::new(Plain::RequestsPerSecond.name(), case, verdict, reason))
}
