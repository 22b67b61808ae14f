//! The format of `summary.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    engine,
    metric::{Metric, Plain, Series, Statistic},
    request::FailureKind,
    spec::Pace,
};

/// The results of one run. What was not measured is null, never zero.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab summary")]
pub(crate) struct Summary {
    /// The version of this format.
    pub format: u32,
    /// The run's name.
    pub name: String,
    /// How the run ended.
    pub verdict: Verdict,
    /// What was sent.
    pub population: PopulationSummary,
    /// What it was sent to.
    pub target: TargetSummary,
    /// Where it was sent from.
    pub environment: Environment,
    /// The figures of each case, pooled over its repeats.
    pub cases: Vec<CaseSummary>,
    /// Each gate on each case that it applies to.
    pub gates: Vec<GateResult>,
}

/// How a run, or one gate, ended. Where several apply, the last of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every gate passed.
    Pass,
    /// A gate could not be decided.
    Inconclusive,
    /// A gate failed.
    Fail,
    /// The run was stopped before its end.
    Interrupted,
}

/// The requests of a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PopulationSummary {
    /// The digest of `population.jsonl`.
    pub sha256: String,
    /// Its number of lines.
    pub entries: u64,
    /// The tokenizer that lengths were counted with.
    pub tokenizer: String,
    /// The digest of its `tokenizer.json`. Null for `bytes`.
    pub tokenizer_sha256: Option<String>,
    /// Its slices, in order.
    pub slices: Vec<SliceSummary>,
}

/// The entries of one case of one repeat.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SliceSummary {
    /// The case.
    pub case: String,
    /// The repeat, from 0.
    pub repeat: u32,
    /// The digest of its lines.
    pub sha256: String,
    /// Its number of lines, the warm-up included.
    pub entries: u64,
}

/// What was measured.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TargetSummary {
    /// The spec's `target.kind`.
    pub kind: String,
    /// The model's name, path or pinned hub id.
    pub model: Option<String>,
    /// A remote target's address.
    pub url: Option<String>,
    /// The embedded engine's device.
    pub device: Option<String>,
    /// The embedded engine's settings, with the values that the model and the device decided.
    pub engine: Option<engine::Settings>,
}

/// The machine that sent the requests.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Environment {
    /// The version of inferlab.
    pub inferlab: String,
    /// When the run's clock started, in RFC 3339.
    pub started_at: String,
    /// The operating system.
    pub os: String,
    /// The processor's architecture.
    pub arch: String,
    /// The processor's name.
    pub cpu: Option<String>,
    /// The cores that the process could use.
    pub cores: u64,
    /// The memory that it could use.
    pub memory_bytes: Option<u64>,
}

/// The figures of one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CaseSummary {
    /// Such as `c16` or `r2.5`.
    pub name: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The load that was asked for.
    pub load: CaseLoad,
    /// How the measured requests ended.
    pub requests: RequestCounts,
    /// From the first measured due time to the last measured completion, summed over repeats.
    pub duration_s: Option<f64>,
    /// The figures.
    pub metrics: Metrics,
    /// The failures, by kind.
    pub errors: Vec<ErrorGroup>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<String>,
}

/// The load that a case asked for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CaseLoad {
    #[serde(flatten)]
    pub pace: Pace,
    /// Measured requests a repeat.
    pub requests: u64,
    /// Warm-up requests a repeat.
    pub warmup: u64,
    /// The number of repeats.
    pub repeats: u32,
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

/// The failures of one kind.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ErrorGroup {
    /// Their class.
    pub kind: FailureKind,
    /// How many there were.
    pub count: u64,
    /// The message of the first.
    pub message: String,
}

/// A case's figures. Distributions are over its successful measured requests.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Metrics {
    /// First output chunk − sent.
    pub ttft_ms: Option<Distribution>,
    /// (Last − first output chunk) / (output tokens − 1). A request with one chunk has none.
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
    /// Failed over attempted requests.
    pub error_rate: Option<f64>,
    /// Cached over prompt tokens, of the requests whose target said.
    pub cached_ratio: Option<f64>,
    /// Output tokens received over those asked for.
    pub output_length_ratio: Option<f64>,
}

/// The samples of one quantity. Percentiles are nearest-rank, to three significant digits; the rest is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Distribution {
    /// The number of samples.
    pub count: u64,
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

/// One gate on one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GateResult {
    /// The metric.
    pub metric: String,
    /// The case.
    pub case: String,
    /// The highest value that passes.
    pub at_most: Option<f64>,
    /// The lowest value that passes.
    pub at_least: Option<f64>,
    /// What was measured.
    pub value: Option<f64>,
    /// The gate's outcome.
    pub verdict: Verdict,
    /// The outcome in words.
    pub reason: String,
}

impl Metrics {
    pub fn series(&self, series: Series) -> Option<Distribution> {
        match series {
            Series::Ttft => self.ttft_ms,
            Series::Tpot => self.tpot_ms,
            Series::Itl => self.itl_ms,
            Series::Latency => self.latency_ms,
            Series::SendDelay => self.send_delay_ms,
            Series::TtftFromDue => self.ttft_from_due_ms,
            Series::LatencyFromDue => self.latency_from_due_ms,
            Series::InputTokens => self.input_tokens,
            Series::OutputTokens => self.output_tokens,
            Series::CachedTokens => self.cached_tokens,
        }
    }
}

impl Distribution {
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

impl CaseSummary {
    pub fn value(&self, metric: Metric) -> Option<f64> {
        let metrics = &self.metrics;
        match metric {
            Metric::Of(series, statistic) => metrics.series(series).map(|distribution| distribution.get(statistic)),
            Metric::Plain(Plain::Duration) => self.duration_s,
            Metric::Plain(Plain::RequestsPerSecond) => metrics.requests_per_s,
            Metric::Plain(Plain::OutputTokensPerSecond) => metrics.output_tokens_per_s,
            Metric::Plain(Plain::TotalTokensPerSecond) => metrics.total_tokens_per_s,
            Metric::Plain(Plain::ErrorRate) => metrics.error_rate,
            Metric::Plain(Plain::CachedRatio) => metrics.cached_ratio,
            Metric::Plain(Plain::OutputLengthRatio) => metrics.output_length_ratio,
        }
    }
}
