//! Decides from the time series of an open loop whether the server kept up with its rate.

use super::time_series::{TimeBin, TimeSeries};

/// A repeat shows whether the server keeps up only if it has at least this many requests.
pub(super) const MIN_REQUESTS: u64 = 10;
/// The repeat must also last at least this many times the latency of one request.
pub(super) const MIN_LATENCIES: f64 = 4.0;
/// The backlog may grow by this share of the repeat's length, or of its requests.
pub(super) const ALLOWED_GROWTH: f64 = 0.015;
/// The number of requests in flight may differ by this many standard deviations by chance.
pub(super) const CHANCE_DEVIATIONS: f64 = 3.0;
/// A server that completes this share of the rate has kept up.
const MIN_THROUGHPUT_SHARE: f64 = 0.98;

/// What an open loop shows about the server's backlog. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Backlog {
    Stable,
    /// The repeat was too short to tell. It would need this many seconds.
    Unknown {
        needed_s: f64,
    },
    /// The backlog grew by this much work.
    Growing {
        growth_ms: f64,
    },
}

/// A repeat, cut into tenths by the order in which its requests fell due.
pub(super) struct Deciles<'a> {
    pub series: &'a TimeSeries,
    pub requests: u64,
}

impl Deciles<'_> {
    /// Returns the index of the bin in which this many tenths of the requests had fallen due.
    pub fn bin(&self, tenths: u64) -> u64 {
        let requests = (self.requests * tenths).div_ceil(10).max(1);
        self.series.bin_reaching(requests, |bin| bin.due).unwrap_or(0)
    }

    /// Returns the sum of the bins from one tenth to another, if any request that fell due in them succeeded.
    pub fn successes(&self, from: u64, to: u64) -> Option<TimeBin> {
        let sum = self.series.sum(self.bin(from)..=self.bin(to));
        (sum.succeeded > 0).then_some(sum)
    }

    fn mean_outstanding(&self, from: u64, to: u64) -> f64 {
        self.series.mean_outstanding(self.bin(from)..=self.bin(to))
    }

    /// Returns whether the server completed requests at about `rate` during the second half.
    fn second_half_kept_up(&self, rate: f64) -> bool {
        let middle = self.bin(5);
        let end = self.bin(10);
        if end <= middle {
            return false;
        }
        let served = self.series.sum(middle + 1..=end).requests_served();
        served >= MIN_THROUGHPUT_SHARE * rate * self.series.seconds(end - middle)
    }
}

/// Returns whether the server kept up with `rate`. `output_tokens` is the mean length of the outputs.
pub(super) fn assess(series: &TimeSeries, rate: f64, output_tokens: f64) -> Backlog {
    let requests = series.sum(0..=u64::MAX).due;
    let duration_s = requests as f64 / rate;
    let deciles = Deciles { series, requests };

    let first_requests = deciles.successes(0, 1).or(deciles.successes(0, 10));
    let unloaded_latency_s = first_requests.map_or(0.0, |first| first.min_latency_s(output_tokens));
    let is_long_enough = requests >= MIN_REQUESTS && duration_s >= MIN_LATENCIES * unloaded_latency_s;
    let early = deciles.successes(0, 2).or(deciles.successes(0, 5));
    let late = deciles.successes(9, 10).or(deciles.successes(5, 10));
    let (Some(early), Some(late), true) = (early, late, is_long_enough) else {
        return Backlog::Unknown { needed_s: (MIN_LATENCIES * unloaded_latency_s).max(MIN_REQUESTS as f64 / rate) };
    };

    // A server that batches is slower under load and still keeps up, which its completions show.
    if deciles.second_half_kept_up(rate) {
        return Backlog::Stable;
    }

    // If a queue has grown, even the quickest of the last requests is slower than the first requests were.
    let early_latency_s = early.mean_latency_s(output_tokens);
    let latency_growth_s = late.min_latency_s(output_tokens) - early_latency_s;
    // The quickest of only a few requests may be slow by chance, the more so the more their waits vary.
    let early_spread_s = early_latency_s - early.min_latency_s(output_tokens);
    let latency_noise_s = 2.0 * early_spread_s / (late.succeeded as f64).sqrt();
    let has_latency_grown = latency_growth_s > ALLOWED_GROWTH * duration_s + latency_noise_s;

    // Some requests may bypass the queue, as on the faster of two replicas. Then only their number shows the backlog.
    let early_outstanding = deciles.mean_outstanding(2, 4);
    let outstanding_growth = deciles.mean_outstanding(8, 10) - early_outstanding;
    // The count is about Poisson, and a fifth of the repeat holds one independent sample of it for each latency.
    let variance = 2.0 * early_outstanding.max(1.0) * (5.0 * early_latency_s / duration_s).min(1.0);
    let has_outstanding_grown =
        outstanding_growth > ALLOWED_GROWTH * requests as f64 + CHANCE_DEVIATIONS * variance.sqrt();

    if has_latency_grown || has_outstanding_grown {
        Backlog::Growing { growth_ms: 1e3 * latency_growth_s.max(outstanding_growth / rate) }
    } else {
        Backlog::Stable
    }
}
