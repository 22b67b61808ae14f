//! Finds that the server's KV cache was so full that requests had to wait or were preempted.

use super::evidence::{Evidence, percent};
use crate::analysis::server::Snapshot;

/// A cache counts as full from this share, since the rest may be too small for the next request.
const FULL_USAGE: f64 = 0.9;
/// It must be full, with requests waiting, for this share of the time and at this many readings.
const MIN_FULL_SHARE: f64 = 0.2;
const MIN_FULL_READINGS: usize = 3;
/// Fewer preemptions than this, or than this share of the requests, do not explain a case's figures.
const MIN_PREEMPTIONS: f64 = 3.0;
const MIN_PREEMPTED_SHARE: f64 = 0.02;

const ADVICE: &str = "Give the cache more memory, store it in fewer bits, or run fewer or shorter requests at once.";

pub(super) fn find(Evidence { case, server, .. }: Evidence) -> Option<String> {
    let full = Vec::from_iter(server.snapshots.iter().filter(|snapshot| is_full_with_queue(snapshot)));
    let full_share = full.iter().map(|snapshot| snapshot.duration_s).sum::<f64>() / server.duration_s;
    let was_full = full.len() >= MIN_FULL_READINGS && full_share >= MIN_FULL_SHARE;
    let fullness = was_full.then(|| {
        let usage = percent(FULL_USAGE);
        format!(
            "The KV cache was at least {usage} full, with requests waiting, for {} of the time",
            percent(full_share)
        )
    });

    let requests = case.pooled.requests.attempted;
    let min_preemptions = MIN_PREEMPTIONS.max(MIN_PREEMPTED_SHARE * requests as f64);
    let preemptions = server.figures.preemptions.filter(|&count| count >= min_preemptions);
    let preempting = preemptions.map(|count| format!("made {count:.0} preemptions in {requests} requests"));
    match (fullness, preempting) {
        (Some(fullness), Some(preempting)) => Some(format!("{fullness}, and the server {preempting}. {ADVICE}")),
        (Some(fullness), None) => Some(format!("{fullness}. {ADVICE}")),
        (None, Some(preempting)) => Some(format!("The server {preempting} to free its KV cache. {ADVICE}")),
        (None, None) => None,
    }
}

fn is_full_with_queue(snapshot: &Snapshot) -> bool {
    snapshot.fullest_kv_cache_usage.is_some_and(|usage| usage >= FULL_USAGE)
        && snapshot.queue_depth.is_some_and(|depth| depth > 0.0)
}
