//! Finds that the prefix cache held much less of the prompts than an unbounded one would have.

use super::evidence::{Evidence, percent};
use crate::metric::Dimension;

/// Prompts that share less than this have little to gain from a cache.
const MIN_IDEAL_RATIO: f64 = 0.2;
/// The cache must have held less than this share of what it could have.
const MAX_SHARE_OF_IDEAL: f64 = 0.5;
/// Caches hold whole blocks, so every request may miss some tokens.
const MIN_MISSED_TOKENS: f64 = 64.0;
/// Requests that arrive together cannot reuse each other's prompts, so there must be this many for each one in flight.
const MIN_REQUESTS_PER_STREAM: u64 = 3;

pub(super) fn find(Evidence { case, server, is_cache_turned_off, .. }: Evidence) -> Option<String> {
    let metrics = &case.pooled.metrics;
    let ideal = metrics.ideal_cached_ratio?;
    let actual = metrics.cached_ratio.or(server.figures.prefix_hit_ratio)?;
    let missed_tokens = (ideal - actual) * metrics.input_tokens?.mean;
    // Each repeat may start with an empty cache.
    let first_requests = u64::from(metrics.peak_concurrency?) * u64::from(case.load.repeats);
    let is_shown = ideal >= MIN_IDEAL_RATIO
        && actual < MAX_SHARE_OF_IDEAL * ideal
        && missed_tokens >= MIN_MISSED_TOKENS
        && case.pooled.requests.ok >= MIN_REQUESTS_PER_STREAM.saturating_mul(first_requests);
    if !is_shown || is_cache_turned_off {
        return None;
    }
    let advice = match case.breakdowns.contains_key(&Dimension::Url) {
        true => {
            "Send requests that share a prefix to one replica, and check that prefix caching is on and has enough memory."
        }
        false => "Check that prefix caching is on, and that the cache has enough memory.",
    };
    Some(format!(
        "The prefix cache held {} of the prompt tokens, and an unbounded one would have held {}. {advice}",
        percent(actual),
        percent(ideal)
    ))
}
