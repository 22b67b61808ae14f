//! The figures of one case, as `summary.json` holds them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metric::{Metric, Plain, Series, Statistic};

/// What was measured in a case, or in one of its repeats.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Figures {
    /// How the measured requests ended.
    pub requests: RequestCounts,
    /// From the first measured due time to the last measured completion, summed over repeats. In an open loop it is at
    /// least the time that the requests take at the offered rate.
    pub duration_s: Option<f64>,
    /// The prompt and output tokens that those requests asked for.
    pub asked_tokens: u64,
    /// The figures.
    pub metrics: Metrics,
}

/// How the measured requests of a case ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RequestCounts {
    /// `ok` and `failed` together.
    pub attempted: u64,
    /// Those that succeeded.
    pub ok: u64,
    /// Those that did not.
    pub failed: u64,
}

/// A case's figures. Distributions are over its successful measured requests, and those that timed out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Metrics {
    /// First output chunk − sent.
    pub ttft_ms: Option<Distribution>,
    /// First text that is not reasoning − sent.
    #[serde(default)]
    pub answer_ttft_ms: Option<Distribution>,
    /// (Last − first output chunk) / the tokens after the first chunk. A request with one chunk has none.
    pub tpot_ms: Option<Distribution>,
    /// Every gap between output chunks, pooled.
    pub itl_ms: Option<Distribution>,
    /// Last output chunk − sent.
    pub latency_ms: Option<Distribution>,
    /// Sent − due, connecting included.
    pub send_delay_ms: Option<Distribution>,
    /// First output chunk − due.
    pub ttft_from_due_ms: Option<Distribution>,
    /// Last output chunk − due.
    pub latency_from_due_ms: Option<Distribution>,
    /// In the embedded engine, from being submitted to the request's first step.
    pub queue_ms: Option<Distribution>,
    /// In the embedded engine, from then to its first token.
    pub prefill_ms: Option<Distribution>,
    /// In the embedded engine, from then to its last.
    pub decode_ms: Option<Distribution>,
    /// Prompt tokens a request.
    pub input_tokens: Option<Distribution>,
    /// Output tokens a request.
    pub output_tokens: Option<Distribution>,
    /// Prompt tokens a request that the target took from its cache.
    pub cached_tokens: Option<Distribution>,
    /// Successful requests over `duration_s`.
    pub requests_per_s: Option<f64>,
    /// Their output tokens over `duration_s`.
    pub output_tokens_per_s: Option<f64>,
    /// Their prompt and output tokens over `duration_s`.
    pub total_tokens_per_s: Option<f64>,
    /// Requests a second while the load was fully applied. Null if that window was too short.
    #[serde(default)]
    pub steady_requests_per_s: Option<f64>,
    /// Output tokens that arrived in that window, over its length.
    #[serde(default)]
    pub steady_output_tokens_per_s: Option<f64>,
    /// Failed over attempted requests.
    pub error_rate: Option<f64>,
    /// Requests that met the `slo` over attempted requests. Null without an `slo`.
    pub good_ratio: Option<f64>,
    /// Requests that met the `slo` over `duration_s`.
    pub goodput_per_s: Option<f64>,
    /// The share of outputs equal to the reference's, of the requests that succeeded in both. Null for the reference.
    pub output_match: Option<f64>,
    /// Cached over prompt tokens.
    pub cached_ratio: Option<f64>,
    /// Output tokens received over those asked for.
    pub output_length_ratio: Option<f64>,
    /// The rate at which the requests of an open loop fell due.
    pub offered_requests_per_s: Option<f64>,
    /// The rate at which they were written.
    pub sent_requests_per_s: Option<f64>,
    /// The most requests in flight at once.
    pub peak_concurrency: Option<u32>,
    /// The mean number of requests in a step of the embedded engine, which is at most `max_batch`.
    pub batch_occupancy: Option<f64>,
}

/// The samples of one quantity. Percentiles are nearest-rank, to three significant digits; the rest is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Distribution {
    /// The number of samples.
    pub count: u64,
    /// How many of them are requests that timed out. Those are the largest, and their true values are larger still.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub timed_out: u64,
    /// Their mean.
    pub mean: f64,
    /// Their standard deviation, with the count as divisor.
    pub std: f64,
    /// The smallest.
    pub min: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The largest.
    pub max: f64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Figures {
    pub fn value(&self, metric: Metric) -> Option<f64> {
        let metrics = &self.metrics;
        match metric {
            Metric::Of(series, statistic) => metrics.series(series).map(|distribution| distribution.get(statistic)),
            Metric::Plain(Plain::Duration) => self.duration_s,
            Metric::Plain(Plain::RequestsPerSecond) => metrics.requests_per_s,
            Metric::Plain(Plain::OutputTokensPerSecond) => metrics.output_tokens_per_s,
            Metric::Plain(Plain::TotalTokensPerSecond) => metrics.total_tokens_per_s,
            Metric::Plain(Plain::SteadyRequestsPerSecond) => metrics.steady_requests_per_s,
            Metric::Plain(Plain::SteadyOutputTokensPerSecond) => metrics.steady_output_tokens_per_s,
            Metric::Plain(Plain::ErrorRate) => metrics.error_rate,
            Metric::Plain(Plain::GoodRatio) => metrics.good_ratio,
            Metric::Plain(Plain::Goodput) => metrics.goodput_per_s,
            Metric::Plain(Plain::OutputMatch) => metrics.output_match,
            Metric::Plain(Plain::CachedRatio) => metrics.cached_ratio,
            Metric::Plain(Plain::OutputLengthRatio) => metrics.output_length_ratio,
            Metric::Plain(Plain::OfferedRate) => metrics.offered_requests_per_s,
            Metric::Plain(Plain::SentRate) => metrics.sent_requests_per_s,
            Metric::Plain(Plain::BatchOccupancy) => metrics.batch_occupancy,
            Metric::Plain(Plain::PeakConcurrency) => metrics.peak_concurrency.map(f64::from),
        }
    }

    /// The samples that a percentile needs and has, if it has too few: under 1 / (1 − p), it is only the maximum.
    pub fn shortage(&self, metric: Metric) -> Option<(u64, u64)> {
        let Metric::Of(series, statistic) = metric else { return None };
        let (needed, count) = (1000 / (1000 - statistic.per_mille()?), self.metrics.series(series)?.count);
        (count < needed).then_some((needed, count))
    }
}

impl Metrics {
    pub fn series(&self, series: Series) -> Option<Distribution> {
        match series {
            Series::Ttft => self.ttft_ms,
            Series::AnswerTtft => self.answer_ttft_ms,
            Series::Tpot => self.tpot_ms,
            Series::Itl => self.itl_ms,
            Series::Latency => self.latency_ms,
            Series::SendDelay => self.send_delay_ms,
            Series::TtftFromDue => self.ttft_from_due_ms,
            Series::LatencyFromDue => self.latency_from_due_ms,
            Series::Queue => self.queue_ms,
            Series::Prefill => self.prefill_ms,
            Series::Decode => self.decode_ms,
            Series::InputTokens => self.input_tokens,
            Series::OutputTokens => self.output_tokens,
            Series::CachedTokens => self.cached_tokens,
        }
    }
}

impl Distribution {
    /// Whether timeouts make a statistic a mere lower bound.
    pub fn is_lower_bound(&self, statistic: Statistic) -> bool {
        let completed = self.count.saturating_sub(self.timed_out);
        match (statistic, self.rank(statistic)) {
            (Statistic::Count, _) => false,
            (_, Some(rank)) => rank > completed,
            (_, None) => self.timed_out > 0,
        }
    }

    /// The place of a statistic among the samples in order, from 1, if it is one of them.
    pub fn rank(&self, statistic: Statistic) -> Option<u64> {
        match statistic {
            Statistic::Min => Some(1),
            Statistic::Max => Some(self.count),
            _ => Some(self.count.saturating_mul(statistic.per_mille()?).div_ceil(1000).max(1)),
        }
    }

    /// The samples that it names, in order, each with its rank.
    pub fn ranked(&self) -> impl Iterator<Item = (u64, f64)> {
        Statistic::ALL.iter().filter_map(|&statistic| Some((self.rank(statistic)?, self.get(statistic))))
    }

    pub fn get(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Count => self.count as f64,
            Statistic::Mean => self.mean,
            Statistic::Std => self.std,
            Statistic::Min => self.min,
            Statistic::P50 => self.p50,
            Statistic::P90 => self.p90,
            Statistic::P95 => self.p95,
            Statistic::P99 => self.p99,
            Statistic::P999 => self.p999,
            Statistic::Max => self.max,
        }
    }
}
