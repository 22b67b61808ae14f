//! Finds that one replica was much slower than another, or had much more work.

use super::evidence::{Evidence, MIN_REQUESTS, time};
use crate::{
    analysis::format::GroupSummary,
    metric::{Dimension, Distribution, Series},
};

/// A replica is slower if its median is this many times another's, and is above the other's 90th percentile too.
const SLOWER_FACTOR: f64 = 1.5;
/// Times are compared only if the slower replica's prompts were at most this many times as long.
const MAX_LENGTH_FACTOR: f64 = 1.25;
const MORE_WORK_FACTOR: f64 = 2.0;
/// A difference in work must be this many standard deviations of what the spread of the lengths would give by chance.
const MIN_WORK_DEVIATIONS: f64 = 3.0;

/// A time by which replicas are compared.
struct ComparedTime {
    series: Series,
    name: &'static str,
    min_difference_ms: f64,
}

const TPOT: ComparedTime = ComparedTime { series: Series::Tpot, name: "TPOT", min_difference_ms: 2.0 };
const TTFT: ComparedTime = ComparedTime { series: Series::Ttft, name: "TTFT", min_difference_ms: 20.0 };
const LATENCY: ComparedTime = ComparedTime { series: Series::Latency, name: "latency", min_difference_ms: 20.0 };

pub(super) fn find(Evidence { case, .. }: Evidence) -> Option<String> {
    let replicas = case.breakdowns.get(&Dimension::Url)?;
    let times: &[_] = if case.pooled.metrics.ttft_ms.is_some() { &[TPOT, TTFT] } else { &[LATENCY] };
    times.iter().find_map(|compared| find_slower(replicas, compared)).or_else(|| find_more_work(replicas))
}

fn find_slower(replicas: &[GroupSummary], compared: &ComparedTime) -> Option<String> {
    let times_of = |replica: &GroupSummary| replica.metrics.series(compared.series);
    let mut measured = Vec::from_iter(replicas.iter().filter_map(|replica| Some((replica, times_of(replica)?))));
    measured.retain(|(_, times)| times.count >= MIN_REQUESTS);
    measured.sort_by(|first, second| first.1.p50.total_cmp(&second.1.p50));
    let &(fastest, fast) = measured.first()?;
    let &(slowest, slow) = measured.last()?;

    let has_longer = |series| {
        let mean = |replica: &GroupSummary| replica.metrics.series(series).map_or(0.0, |lengths| lengths.mean);
        mean(slowest) > MAX_LENGTH_FACTOR * mean(fastest)
    };
    let has_longer_requests =
        has_longer(Series::InputTokens) || (compared.series == Series::Latency && has_longer(Series::OutputTokens));
    let is_slower = slow.p50 >= SLOWER_FACTOR * fast.p50
        && slow.p50 > fast.p90
        && slow.p50 - fast.p50 >= compared.min_difference_ms;
    (is_slower && !has_longer_requests).then(|| {
        format!(
            "The replica {} had a median {} of {}, and {} had {} on similar prompts. Check that they have the same hardware and settings, or use `routing: least_in_flight`.",
            slowest.value,
            compared.name,
            time(slow.p50),
            fastest.value,
            time(fast.p50)
        )
    })
}

/// The prompt and output tokens that one replica served.
struct Work<'a> {
    url: &'a str,
    requests: u64,
    tokens: f64,
    variance: f64,
}

impl<'a> Work<'a> {
    fn of(replica: &'a GroupSummary) -> Self {
        let lengths = [replica.metrics.input_tokens, replica.metrics.output_tokens];
        let sum = |part: fn(&Distribution) -> f64| -> f64 {
            lengths.iter().flatten().map(|lengths| lengths.count as f64 * part(lengths)).sum()
        };
        Self {
            url: &replica.value,
            requests: replica.requests.ok,
            tokens: sum(|lengths| lengths.mean),
            variance: sum(|lengths| lengths.std.powi(2)),
        }
    }
}

fn find_more_work(replicas: &[GroupSummary]) -> Option<String> {
    // A replica that fails its requests serves few tokens, and the errors already say so.
    let healthy = replicas.iter().filter(|replica| replica.requests.failed == 0);
    let mut work = Vec::from_iter(healthy.map(Work::of));
    work.sort_by(|first, second| first.tokens.total_cmp(&second.tokens));
    let least = work.first()?;
    let most = work.last()?;
    let is_shown = most.requests >= MIN_REQUESTS
        && most.tokens >= MORE_WORK_FACTOR * least.tokens
        && most.tokens - least.tokens > MIN_WORK_DEVIATIONS * (most.variance + least.variance).sqrt();
    is_shown.then(|| {
        format!(
            "The replica {} served {:.0} tokens in {} requests, and {} only {:.0} in {}. Check how requests and sessions are spread over the replicas.",
            most.url, most.tokens, most.requests, least.url, least.tokens, least.requests
        )
    })
}
