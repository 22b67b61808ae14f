//! The table of all metrics. A new metric is a new row here.
//!
//! A row gives the metric's variant, its name in gates and in `summary.json`, how it is computed, the direction in which
//! it gets worse, and its tags. The row's doc comment is its description in the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    check_counts::CheckFigures,
    definition::{
        Direction,
        IntervalEnd::{FirstAnswer, FirstToken, LastToken},
        IntervalStart::{Due, Sent},
        SampleSource::{self, ChunkGaps, Interval, SessionTime, TimePerToken, TokensPerSecond, Value, ValueOrZero},
        Tag,
    },
    distribution::Distribution,
};
use crate::request::Check;

/// Defines `Series`, `Scalar` and `Metrics` from the rows of the table.
macro_rules! metric_table {
    (
        series {$(
            $(#[$series_attribute:meta])*
            $series:ident($series_name:ident) {
                samples: $samples:expr,
                worse: $series_worse:ident,
                tags: [$($series_tag:ident),*],
            }
        )*}
        scalars {$(
            $(#[$scalar_attribute:meta])*
            $scalar:ident($scalar_name:ident: $scalar_type:ty) {
                formula: $formula:expr,
                worse: $scalar_worse:ident,
                tags: [$($scalar_tag:ident),*],
            }
        )*}
    ) => {
        /// A quantity with a sample for each request, or for each gap between chunks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Series { $($series),* }

        impl Series {
            pub const ALL: &[Self] = &[$(Self::$series),*];

            /// Returns the name that gates and summaries use.
            pub fn name(self) -> &'static str {
                match self { $(Self::$series => stringify!($series_name)),* }
            }

            pub fn source(self) -> SampleSource {
                match self { $(Self::$series => $samples),* }
            }

            pub(super) fn worse_direction(self) -> Direction {
                match self { $(Self::$series => Direction::$series_worse),* }
            }

            pub(super) fn tags(self) -> &'static [Tag] {
                match self { $(Self::$series => &[$(Tag::$series_tag),*]),* }
            }
        }

        /// A quantity with one value for a whole case.
        ///
        /// `Duration` has no row, because `summary.json` stores it beside the metrics and not among them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Scalar { Duration, $($scalar),* }

        impl Scalar {
            pub const ALL: &[Self] = &[Self::Duration, $(Self::$scalar),*];

            /// Returns the name that gates and summaries use.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Duration => "duration_s",
                    $(Self::$scalar => stringify!($scalar_name)),*
                }
            }

            pub(super) fn worse_direction(self) -> Direction {
                match self {
                    Self::Duration => Direction::Higher,
                    $(Self::$scalar => Direction::$scalar_worse),*
                }
            }

            pub(super) fn tags(self) -> &'static [Tag] {
                match self {
                    Self::Duration => &[Tag::Speed, Tag::FavoursShortOutputs, Tag::WholeCase],
                    $(Self::$scalar => &[$(Tag::$scalar_tag),*]),*
                }
            }
        }

        /// A case's figures. Distributions are over its successful measured requests, and those that timed out.
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        pub(crate) struct Metrics {
            $($(#[$series_attribute])* pub $series_name: Option<Distribution>,)*
            $($(#[$scalar_attribute])* pub $scalar_name: Option<$scalar_type>,)*
        }

        impl Metrics {
            /// Computes every row of the table.
            pub fn compute(totals: &Totals, distribution_of: impl Fn(Series) -> Option<Distribution>) -> Self {
                Self {
                    $($series_name: distribution_of(Series::$series),)*
                    $($scalar_name: totals.evaluate($formula),)*
                }
            }

            pub fn series(&self, series: Series) -> Option<Distribution> {
                match series { $(Series::$series => self.$series_name),* }
            }

            /// Returns the value of a scalar that has a row in the table.
            pub fn scalar(&self, scalar: Scalar) -> Option<f64> {
                match scalar {
                    Scalar::Duration => None,
                    $(Scalar::$scalar => self.$scalar_name.map(f64::from)),*
                }
            }
        }
    };
}

metric_table! {
    series {
        /// First output chunk − sent.
        Ttft(ttft_ms) {
            samples: Interval(Sent, FirstToken),
            worse: Higher,
            tags: [Speed, UserLatency, NeedsStreaming],
        }

        /// First text that is not reasoning − sent.
        #[serde(default)]
        AnswerTtft(answer_ttft_ms) {
            samples: Interval(Sent, FirstAnswer),
            worse: Higher,
            tags: [Speed, UserLatency, NeedsStreaming],
        }

        /// (Last − first output chunk) / the tokens after the first chunk. A request with one chunk has none.
        Tpot(tpot_ms) {
            samples: TimePerToken,
            worse: Higher,
            tags: [Speed, UserLatency, NeedsStreaming, TokenGap, NeedsTokenCounts],
        }

        /// Every gap between output chunks, pooled.
        Itl(itl_ms) {
            samples: ChunkGaps,
            worse: Higher,
            tags: [Speed, UserLatency, NeedsStreaming, TokenGap],
        }

        /// Last output chunk − sent.
        Latency(latency_ms) {
            samples: Interval(Sent, LastToken),
            worse: Higher,
            tags: [Speed, UserLatency, FavoursShortOutputs],
        }

        /// Sent − due, connecting included.
        SendDelay(send_delay_ms) {
            samples: Value(|record| Some(record.sent_ns?.saturating_sub(record.due_ns))),
            worse: Higher,
            tags: [AppliedLoad],
        }

        /// First output chunk − due.
        TtftFromDue(ttft_from_due_ms) {
            samples: Interval(Due, FirstToken),
            worse: Higher,
            tags: [Speed, UserLatency, NeedsStreaming],
        }

        /// Last output chunk − due.
        LatencyFromDue(latency_from_due_ms) {
            samples: Interval(Due, LastToken),
            worse: Higher,
            tags: [Speed, UserLatency, FavoursShortOutputs],
        }

        /// In the embedded engine, from being submitted to the request's first step.
        Queue(queue_ms) {
            samples: Value(|record| Some(record.engine?.queue_ns)),
            worse: Higher,
            tags: [Speed, NeedsText],
        }

        /// In the embedded engine, from then to its first token.
        Prefill(prefill_ms) {
            samples: Value(|record| Some(record.engine?.prefill_ns)),
            worse: Higher,
            tags: [Speed, NeedsText],
        }

        /// In the embedded engine, from then to its last.
        Decode(decode_ms) {
            samples: Value(|record| Some(record.engine?.decode_ns)),
            worse: Higher,
            tags: [Speed, FavoursShortOutputs, NeedsText],
        }

        /// Prompt tokens a request.
        InputTokens(input_tokens) {
            samples: Value(|record| Some(record.input_tokens)),
            worse: Either,
            tags: [],
        }

        /// Output tokens a request.
        OutputTokens(output_tokens) {
            samples: Value(|record| record.output_tokens),
            worse: Either,
            tags: [NeedsTokenCounts, NeedsText],
        }

        /// Prompt tokens a request that the target took from its cache.
        CachedTokens(cached_tokens) {
            samples: ValueOrZero(|record| Some(record.cached_tokens?.min(record.input_tokens))),
            worse: Lower,
            tags: [],
        }

        /// From a completed session's first send to its last reply, without the time in which it only paused.
        #[serde(default)]
        Session(session_ms) {
            samples: SessionTime,
            worse: Higher,
            tags: [Speed, FavoursShortOutputs, NeedsText, NeedsSessions],
        }

        /// 1000 / `tpot_ms` of each request. Its slowest samples are the smallest, and so are those that timed out.
        #[serde(default)]
        OutputTokensPerSecondPerUser(output_tokens_per_s_per_user) {
            samples: TokensPerSecond,
            worse: Lower,
            tags: [Speed, NeedsStreaming, TokenGap, NeedsTokenCounts],
        }
    }

    scalars {
        /// Successful requests over `duration_s`.
        RequestsPerSecond(requests_per_s: f64) {
            formula: |totals| totals.per_second(totals.ok),
            worse: Lower,
            tags: [Speed, Throughput, FavoursShortOutputs],
        }

        /// Their output tokens over `duration_s`.
        OutputTokensPerSecond(output_tokens_per_s: f64) {
            formula: |totals| totals.per_second(totals.trusted_output_tokens().filter(|_| totals.has_text())?),
            worse: Lower,
            tags: [Speed, Throughput, TokenRate, NeedsTokenCounts, NeedsText],
        }

        /// Their prompt and output tokens over `duration_s`.
        TotalTokensPerSecond(total_tokens_per_s: f64) {
            formula: |totals| totals.per_second(totals.sum(Series::InputTokens) + totals.trusted_output_tokens()?),
            worse: Lower,
            tags: [Speed, Throughput, TokenRate, NeedsTokenCounts],
        }

        /// The texts that they embedded or ranked over `duration_s`. Null for an API that generates text.
        #[serde(default)]
        InputsPerSecond(inputs_per_s: f64) {
            formula: |totals| totals.per_second(totals.batch_inputs?),
            worse: Lower,
            tags: [Speed, Throughput, NeedsBatches],
        }

        /// Completed sessions over `duration_s`. Null without sessions.
        #[serde(default)]
        SessionsPerSecond(sessions_per_s: f64) {
            formula: |totals| totals.per_second(totals.completed_sessions?),
            worse: Lower,
            tags: [Speed, Throughput, FavoursShortOutputs, NeedsText, NeedsSessions],
        }

        /// Requests a second while the load was fully applied. Null if that window was too short.
        #[serde(default)]
        SteadyRequestsPerSecond(steady_requests_per_s: f64) {
            formula: |totals| totals.steady.map(|work| work.requests / work.seconds),
            worse: Lower,
            tags: [Speed, Throughput, FavoursShortOutputs, WholeCase],
        }

        /// Output tokens that arrived in that window, over its length.
        #[serde(default)]
        SteadyOutputTokensPerSecond(steady_output_tokens_per_s: f64) {
            formula: |totals| {
                let work = totals.steady?;
                (totals.are_output_counts_trusted && totals.has_text()).then(|| work.tokens / work.seconds)
            },
            worse: Lower,
            tags: [Speed, Throughput, TokenRate, NeedsTokenCounts, NeedsText, WholeCase],
        }

        /// Failed over attempted requests. A turn that was skipped after a failure counts as both.
        ErrorRate(error_rate: f64) {
            formula: |totals| totals.failure_share(totals.failed + totals.lost, totals.sample.failed + totals.sample.lost),
            worse: Higher,
            tags: [Failures],
        }

        /// Requests that were refused for their rate over attempted requests. They count in `error_rate` too.
        #[serde(default)]
        RateLimitedRatio(rate_limited_ratio: f64) {
            formula: |totals| totals.failure_share(totals.rate_limited, totals.sample.rate_limited),
            worse: Higher,
            tags: [Failures],
        }

        /// Requests that met the `slo` over attempted requests. Null without an `slo`.
        GoodRatio(good_ratio: f64) {
            formula: |totals| totals.good_share(),
            worse: Lower,
            tags: [Speed, NeedsSlo, FavoursShortOutputs],
        }

        /// Requests that met the `slo` over `duration_s`.
        Goodput(goodput_per_s: f64) {
            formula: |totals| totals.per_second(totals.good?),
            worse: Lower,
            tags: [Speed, Throughput, NeedsSlo, FavoursShortOutputs],
        }

        /// The share of outputs equal to the reference's, of the requests that succeeded in both. Null for the reference.
        OutputMatch(output_match: f64) {
            // One case cannot compute this metric alone. It is filled in when the case is compared with its reference.
            formula: |_| None,
            worse: Lower,
            tags: [NeedsText],
        }

        /// Cached over prompt tokens.
        CachedRatio(cached_ratio: f64) {
            formula: |totals| {
                let sums = &totals.sample.sums;
                ratio(*sums.get(&Series::CachedTokens)?, *sums.get(&Series::InputTokens)?)
            },
            worse: Lower,
            tags: [],
        }

        /// The share of the prompt tokens that an unbounded prefix cache would have held.
        #[serde(default)]
        IdealCachedRatio(ideal_cached_ratio: f64) {
            formula: |totals| ratio(totals.sample.ideal_cached_tokens?, *totals.sample.sums.get(&Series::InputTokens)?),
            worse: Either,
            tags: [NeedsText],
        }

        /// Output tokens received over those asked for.
        OutputLengthRatio(output_length_ratio: f64) {
            formula: |totals| ratio(totals.sample.output_tokens(), totals.sample.requested_output_tokens),
            worse: Either,
            tags: [NeedsTokenCounts, NeedsText],
        }

        /// The rate at which the requests of an open loop fell due.
        OfferedRate(offered_requests_per_s: f64) {
            formula: |totals| totals.offered_rate,
            worse: Either,
            tags: [AppliedLoad, WholeCase],
        }

        /// The rate at which they were written.
        SentRate(sent_requests_per_s: f64) {
            formula: |totals| totals.sent_rate,
            worse: Lower,
            tags: [AppliedLoad, WholeCase],
        }

        /// The most requests in flight at once.
        PeakConcurrency(peak_concurrency: u32) {
            formula: |totals| totals.peak_concurrency,
            worse: Either,
            tags: [AppliedLoad, WholeCase],
        }

        /// The mean number of requests in a step of the embedded engine, which is at most `max_batch`.
        BatchOccupancy(batch_occupancy: f64) {
            formula: |totals| ratio(totals.engine_request_steps, totals.engine_steps),
            worse: Lower,
            tags: [NeedsText, WholeCase],
        }

        /// `output_tokens_per_s` over `cost.devices`. Null without `cost`.
        #[serde(default)]
        OutputTokensPerSecondPerDevice(output_tokens_per_s_per_device: f64) {
            // The records do not say what the deployment costs. `Figures::apply_cost` fills in this metric and the next.
            formula: |_| None,
            worse: Lower,
            tags: [Speed, Throughput, TokenRate, NeedsTokenCounts, NeedsText, WholeCase],
        }

        /// What the deployment costs while it makes a million tokens at `output_tokens_per_s`. Null without `cost.per_hour`.
        #[serde(default)]
        CostPerMillionOutputTokens(cost_per_million_output_tokens: f64) {
            formula: |_| None,
            worse: Higher,
            tags: [Speed, NeedsTokenCounts, NeedsText, WholeCase],
        }

        /// Replies with the expected answer over the requests that have one. Null without the `accuracy` check.
        #[serde(default)]
        Accuracy(accuracy: f64) {
            formula: |totals| totals.sample.checks.accuracy?.share(),
            worse: Lower,
            tags: [NeedsText],
        }

        /// Replies that are JSON and fit their request's schema over all requests. Null without the `valid_json` check.
        #[serde(default)]
        ValidJsonRatio(valid_json_ratio: f64) {
            formula: |totals| totals.sample.checks.valid_json?.share(),
            worse: Lower,
            tags: [NeedsText],
        }
    }
}

impl Scalar {
    /// Returns the metric that a check gives.
    pub fn of_check(check: Check) -> Self {
        match check {
            Check::Accuracy => Self::Accuracy,
            Check::ValidJson => Self::ValidJsonRatio,
        }
    }
}

impl Series {
    pub fn has_tag(self, tag: Tag) -> bool {
        self.tags().contains(&tag)
    }

    /// Returns whether the series is a time, which is recorded in nanoseconds and reported in milliseconds.
    pub fn is_time(self) -> bool {
        self.name().ends_with("_ms")
    }

    /// Returns whether the series is a speed, which is recorded in millionths, and whose slowest samples are its smallest.
    pub fn is_speed(self) -> bool {
        matches!(self.source(), TokensPerSecond)
    }

    /// Returns how many recorded units make one reported unit.
    pub fn unit(self) -> f64 {
        if self.is_time() || self.is_speed() { 1e6 } else { 1.0 }
    }
}

/// The sums over a set of measured requests from which the scalars are computed.
pub(crate) struct Totals {
    pub attempted: f64,
    pub ok: f64,
    pub failed: f64,
    pub rate_limited: f64,
    pub abandoned: f64,
    /// The turns that were skipped because an earlier turn failed.
    pub lost: f64,
    /// It is `None` if no session started.
    pub completed_sessions: Option<f64>,
    /// The requests that met the SLO. It is `None` without an SLO, or if too many replies could not be judged.
    pub good: Option<f64>,
    pub duration_s: Option<f64>,
    /// The sum of each series that has samples, in recorded units and without the waits of timed-out requests.
    pub sums: BTreeMap<Series, f64>,
    pub sample: SampleTotals,
    /// The inputs of the successful batches. It is `None` unless the requests are embeddings or rerank requests.
    pub batch_inputs: Option<f64>,
    /// This is false if the server counted far more output tokens than it sent.
    pub are_output_counts_trusted: bool,
    /// The work that was done while the load was fully applied.
    pub steady: Option<Work>,
    /// The rates at which an open loop's requests fell due and were sent.
    pub offered_rate: Option<f64>,
    pub sent_rate: Option<f64>,
    pub peak_concurrency: Option<u32>,
    /// The embedded engine's steps, each counted once for every request in it.
    pub engine_request_steps: f64,
    /// The embedded engine's steps, each counted once.
    pub engine_steps: f64,
}

/// The sums over the requests from which shares are estimated.
///
/// These are all the requests, unless a client left. Then they are those that `request.cancel` did not choose.
pub(crate) struct SampleTotals {
    pub attempted: f64,
    pub failed: f64,
    pub rate_limited: f64,
    pub lost: f64,
    pub good: Option<f64>,
    /// What an unbounded cache would have held of the successful requests, if that is known for each.
    pub ideal_cached_tokens: Option<f64>,
    pub sums: BTreeMap<Series, f64>,
    /// The output tokens that the successful requests asked for.
    pub requested_output_tokens: f64,
    pub checks: CheckFigures,
}

impl SampleTotals {
    fn output_tokens(&self) -> f64 {
        self.sums.get(&Series::OutputTokens).copied().unwrap_or(0.0)
    }
}

/// The requests and output tokens that were completed in a stretch of time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub seconds: f64,
    pub requests: f64,
    pub tokens: f64,
}

impl Totals {
    fn evaluate<T>(&self, formula: fn(&Self) -> Option<T>) -> Option<T> {
        formula(self)
    }

    fn sum(&self, series: Series) -> f64 {
        self.sums.get(&series).copied().unwrap_or(0.0)
    }

    fn has_text(&self) -> bool {
        self.batch_inputs.is_none()
    }

    fn trusted_output_tokens(&self) -> Option<f64> {
        self.are_output_counts_trusted.then(|| self.sum(Series::OutputTokens))
    }

    /// Returns the sample's share of some failures, but never less than the share of all requests that did fail.
    fn failure_share(&self, in_all: f64, in_sample: f64) -> Option<f64> {
        let lowest = ratio(in_all, self.attempted + self.lost)?;
        match ratio(in_sample, self.sample.attempted + self.sample.lost) {
            Some(estimate) => Some(estimate.max(lowest)),
            None => (lowest > 0.0).then_some(lowest),
        }
    }

    /// Returns the sample's share of good requests, but never more than if every abandoned request had been good.
    fn good_share(&self) -> Option<f64> {
        let estimate = ratio(self.sample.good?, self.sample.attempted + self.sample.lost)?;
        let highest = ratio(self.good? + self.abandoned, self.attempted + self.lost)?;
        Some(estimate.min(highest))
    }

    fn per_second(&self, amount: f64) -> Option<f64> {
        ratio(amount, self.duration_s?)
    }
}

/// Returns `part / whole`, or `None` if there is nothing to divide by.
pub(crate) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
