//! Finds that requests spent most of their wait in the server's queue.

use super::evidence::{Evidence, percent, time};

const MIN_SHARE: f64 = 0.5;
/// A wait that is this much longer than the time which includes it cannot be of the same requests.
const MAX_SHARE: f64 = 1.2;
const MIN_WAIT_MS: f64 = 10.0;
/// The mean length of the queue is too uncertain with fewer readings.
const MIN_READINGS: usize = 10;

/// The mean wait in the queue, with the words that say how it is known.
struct QueueWait {
    mean_ms: f64,
    source: String,
}

pub(super) fn find(evidence: Evidence) -> Option<String> {
    let metrics = &evidence.case.pooled.metrics;
    // A server may queue each input of a batch by itself, so its waits are not those of requests.
    if metrics.inputs_per_s.is_some() {
        return None;
    }
    let whole_name = if metrics.ttft_ms.is_some() { "TTFT" } else { "latency" };
    let whole_ms = metrics.ttft_ms.or(metrics.latency_ms)?.mean;
    let wait = measured_wait(evidence).or_else(|| estimated_wait(evidence))?;
    let share = wait.mean_ms / whole_ms;
    if wait.mean_ms < MIN_WAIT_MS || !(MIN_SHARE..=MAX_SHARE).contains(&share) {
        return None;
    }
    Some(format!(
        "Requests waited in the server's queue for {} of their {whole_name}: {} of {} on average, {}. Let the server run more requests at once, add a replica, or lower the load.",
        percent(share),
        time(wait.mean_ms.min(whole_ms)),
        time(whole_ms),
        wait.source
    ))
}

fn measured_wait(evidence: Evidence) -> Option<QueueWait> {
    let in_engine = evidence.case.pooled.metrics.queue_ms.map(|queue| queue.mean);
    let mean_ms = in_engine.or(evidence.server.mean_queue_ms)?;
    Some(QueueWait { mean_ms, source: "by its own timing".into() })
}

/// By Little's law, the mean wait is the mean length of the queue over the rate of the requests.
fn estimated_wait(Evidence { case, server, .. }: Evidence) -> Option<QueueWait> {
    let depth = server.figures.queue_depth?.mean;
    let readings = server.snapshots.iter().filter(|snapshot| snapshot.queue_depth.is_some()).count();
    (readings >= MIN_READINGS).then(|| QueueWait {
        mean_ms: 1e3 * depth * server.duration_s / case.pooled.requests.attempted as f64,
        source: format!("as estimated from a mean of {depth:.1} waiting requests"),
    })
}
