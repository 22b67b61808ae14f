//! Waits for a server to recover after a step of a search had failed or abandoned requests.
//!
//! The server may still be working on requests that the client gave up on, which would spoil the next step.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    cache_controller::CacheState,
    phase_outcome::{PhaseOutcome, ProbeReply},
    phase_runner::{ActiveCase, PhaseRunner},
    phase_spec::NumberedEntry,
};
use crate::{
    analysis::{IssueScope, ValidityIssue},
    drive::PhaseId,
    error::Result,
    record::Phase,
    workload::Round,
};

/// A server gets this long to work off its backlog.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// A server that refuses this many probes is not merely busy.
const MAX_REFUSED_PROBES: u32 = 6;
const DELAY_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// The backlog is gone when a probe takes at least this fraction of the time of the one before.
const STEADY_LATENCY_RATIO: f64 = 0.8;

/// Sends one request at a time until their latency stops falling. If it never does, the outcome has a validity issue.
pub(super) fn wait_for_recovery(
    phases: &mut PhaseRunner,
    case: ActiveCase,
    round: &Round,
    cache: &CacheState,
) -> Result<PhaseOutcome> {
    let line = round.measured.start;
    let entry = &phases.run.workload.population.entries[line];
    let id = PhaseId { repeat: round.repeat, phase: Phase::Probe };
    let deadline = Instant::now() + RECOVERY_TIMEOUT;

    let mut outcome = case.empty_outcome();
    let mut previous_latency_ns = None;
    let mut refusals = 0;
    while Instant::now() < deadline && refusals < MAX_REFUSED_PROBES && !phases.interrupt.is_requested() {
        // Each replica is probed, and the worst reply stands for them all.
        let mut replies = Vec::new();
        for replica in 0..case.settings.target.replica_count() {
            let entry = NumberedEntry { index: line, routing_position: replica, entry };
            outcome.merge(phases.run_single(case, id, entry, cache)?);
            replies.extend(outcome.probe_reply.take());
        }
        let worst_reply = replies.into_iter().max_by_key(|reply| match reply {
            ProbeReply::Answered { latency_ns } => *latency_ns,
            ProbeReply::Failed(_) => u64::MAX,
        });
        match worst_reply {
            Some(ProbeReply::Answered { latency_ns }) => {
                let latency_ns = latency_ns as f64;
                if previous_latency_ns.is_some_and(|previous| latency_ns >= STEADY_LATENCY_RATIO * previous) {
                    return Ok(outcome);
                }
                previous_latency_ns = Some(latency_ns);
            }
            Some(ProbeReply::Failed(failure)) => {
                // A server that is busy, or whose quota is used up, recovers by itself.
                if !failure.is_timeout() && !failure.is_rate_limited() {
                    refusals += 1;
                }
                previous_latency_ns = None;
                phases.interrupt.sleep_until(Instant::now() + DELAY_AFTER_FAILURE);
            }
            None => {}
        }
    }
    if !phases.interrupt.is_requested() {
        let reason = "the server did not recover after this step; read its log";
        outcome.validity_issues.push(ValidityIssue::new(IssueScope::ServerLost, reason));
    }
    Ok(outcome)
}
