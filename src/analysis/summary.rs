//! The format of `summary.json`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::figures::Metrics;
use crate::{
    engine,
    metric::{Metric, Plain},
    request::FailureKind,
    spec::{CachePolicy, Pace, Server},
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
    /// What was done about its prefix cache.
    pub cache: CacheSummary,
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
    /// The digest of the dataset, the replayed file or the corpus.
    pub source_sha256: Option<String>,
    /// The digest of the images, which are not in the file.
    pub images_sha256: Option<String>,
    /// The rows that were passed over on the way, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Its slices, in order.
    pub slices: Vec<SliceSummary>,
}

/// The entries of one case of one repeat.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SliceSummary {
    /// The case. Null if all cases send this slice.
    pub case: Option<String>,
    /// The repeat, from 0. Null if all repeats send this slice.
    pub repeat: Option<u32>,
    /// The digest of its lines.
    pub sha256: String,
    /// Its number of lines, the warm-up included.
    pub entries: u64,
}

/// What was done about the target's prefix cache.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CacheSummary {
    /// The spec's `cache`, or the default that was chosen.
    pub policy: CachePolicy,
    /// Whether nothing of earlier requests could be reused, in every case and repeat.
    pub cleared: bool,
    /// How, or why not.
    pub detail: String,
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
    /// An `openai` target's dialect.
    pub server: Option<Server>,
    /// The embedded engine's device.
    pub device: Option<String>,
    /// The embedded engine's settings, with the values that the model and the device decided.
    pub engine: Option<engine::Settings>,
    /// The embedded engine's driver, load time and memory.
    pub loaded: Option<engine::Facts>,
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
    /// Requests that went out on a new connection, as the server closed an idle one without reading them.
    pub reconnects: u64,
    /// The failures, by kind.
    pub errors: Vec<ErrorGroup>,
    /// How hard the client worked. Null for the embedded target.
    pub client: Option<ClientLoad>,
    /// Why some of its gates cannot be decided. The warnings say the same.
    pub doubts: Vec<Doubt>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<String>,
}

/// How hard the client worked during a case's measured requests.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ClientLoad {
    /// How long it was watched.
    pub seconds: f64,
    /// The share of its cores that it used. Null where the platform does not say.
    pub cpu_share: Option<f64>,
    /// Its longest delay in getting to work that was due.
    pub max_lag_ms: f64,
    /// The sum of those delays that were over 25 ms.
    pub stalled_ms: f64,
}

/// A reason why gates cannot be decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Doubt {
    /// The gates that it concerns.
    pub scope: Scope,
    /// The cause and its fix.
    pub reason: String,
}

/// Which gates a doubt concerns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    /// Those on TPOT and ITL.
    Gaps,
    /// Those on any time but the send delay, which is the client's own.
    Latencies,
    /// All.
    All,
}

/// The load that a case asked for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CaseLoad {
    #[serde(flatten)]
    pub pace: Pace,
    /// Measured requests a repeat. Null if a duration or a whole file decided.
    pub requests: Option<u64>,
    /// How long it was to send requests for.
    pub duration_s: Option<f64>,
    /// Warm-up requests a repeat.
    pub warmup: u64,
    /// The number of repeats.
    pub repeats: u32,
    /// Whether replies were asked for as streams.
    pub stream: bool,
    /// Whether outputs were held to a grammar, which ends them when it is complete.
    #[serde(default)]
    pub grammar: bool,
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
            Metric::Plain(Plain::OfferedRate) => metrics.offered_requests_per_s,
            Metric::Plain(Plain::SentRate) => metrics.sent_requests_per_s,
            Metric::Plain(Plain::BatchOccupancy) => metrics.batch_occupancy,
            Metric::Plain(Plain::PeakConcurrency) => metrics.peak_concurrency.map(f64::from),
        }
    }
}
