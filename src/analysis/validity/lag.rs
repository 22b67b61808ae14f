//! Decides whether the client was too slow to measure a case, and bounds the error that this caused.

use crate::analysis::format::{CaseSummary, ClientLoad, IssueScope};

/// Stalls that add up to one percent of the time can move a p99.
const MAX_STALLED_MS_PER_SECOND: f64 = 10.0;
/// Stalls that add up to less than this are tolerated, however short the case is.
const ALWAYS_TOLERATED_STALL_MS: f64 = 100.0;
/// A single stall of more than this length matters, because it delays every stream in flight.
const MAX_SINGLE_LAG_MS: f64 = 250.0;
/// A client that uses more than this share of its cores cannot keep up.
const MAX_CPU_SHARE: f64 = 0.9;
/// The share of the cores is not judged in a case that is shorter than this.
const MIN_CPU_SECONDS: f64 = 1.0;

/// Returns whether the client stalled enough to distort the times that it measured.
pub(super) fn has_stalled(client: &ClientLoad) -> bool {
    let max_stalled_ms = (MAX_STALLED_MS_PER_SECOND * client.seconds).max(ALWAYS_TOLERATED_STALL_MS);
    client.stalled_ms > max_stalled_ms || client.max_lag_ms > MAX_SINGLE_LAG_MS
}

/// Returns the share of its cores that the client used, if that was nearly all of them.
pub(super) fn saturated_cpu_share(client: &ClientLoad) -> Option<f64> {
    client.cpu_share.filter(|&share| share > MAX_CPU_SHARE && client.seconds >= MIN_CPU_SECONDS)
}

/// Upper bounds on what a lagging client can have added to the times of a case. They are zero if it did not lag.
#[derive(Clone, Copy, Default)]
pub(crate) struct LagBounds {
    /// The most requests that the client can have delayed.
    pub delayed_requests: u64,
    /// The most that the client can have added to a time that counts from when a request was sent.
    pub from_sent_ms: f64,
    /// The most that the client can have added to a time that counts from when a request was due.
    pub from_due_ms: f64,
}

impl LagBounds {
    pub fn of(case: &CaseSummary) -> Self {
        let Some(client) = case.client.filter(|_| case.has_issue(IssueScope::Latencies)) else {
            return Self::default();
        };
        let metrics = &case.pooled.metrics;

        // A stall can delay both the sending of a request and the reading of its reply.
        let from_sent_ms = 2.0 * client.max_lag_ms;
        let from_due_ms = from_sent_ms.max(metrics.send_delay_ms.map_or(0.0, |delay| delay.max));

        let max_stalls = 1.0 + ((client.stalled_ms - client.max_lag_ms) / ClientLoad::STALL_MS).floor();
        let in_flight_during_stalls = max_stalls * f64::from(metrics.peak_concurrency.unwrap_or(1));
        let due_during_stalls = metrics.offered_requests_per_s.unwrap_or(0.0) * client.stalled_ms / 1e3;
        let delayed_requests = match saturated_cpu_share(&client) {
            Some(_) => u64::MAX,
            None => (in_flight_during_stalls + due_during_stalls).ceil() as u64,
        };
        Self { delayed_requests, from_sent_ms, from_due_ms }
    }
}
