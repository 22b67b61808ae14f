//! The format of `server_metrics.jsonl`, from which the server's figures are computed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::case_key::{CaseKey, Point};

/// One line of `server_metrics.jsonl`: one reading of one address, during the measured requests of one repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab server metrics sample")]
pub(crate) struct ServerSample {
    /// The case, such as `c16` or `r2.5`.
    pub case: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point of the sweep. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// The repeat, from 0.
    pub repeat: u32,
    /// The address that was read, without its secrets. Null for the embedded engine.
    pub url: Option<String>,
    /// What is at that address.
    pub source: SourceKind,
    /// The number of addresses of that kind which the run read. A sum needs a value from each.
    pub source_count: usize,
    /// When it was read.
    pub stage: SampleStage,
    /// The number of the interval, from 0, which the readings of all addresses share. Null unless the stage is `during`.
    pub interval: Option<u32>,
    /// When the answer arrived, on the clock of the records.
    pub time_ns: u64,
    /// The gauges that the address publishes, over all its engines.
    pub gauges: BTreeMap<Gauge, f64>,
    /// How much each of its counters has grown since its first reading in this repeat.
    pub counters: BTreeMap<Counter, f64>,
    /// How often its counters have started again from zero since that reading.
    pub restarts: u32,
    /// Why it could not be read, or null.
    pub error: Option<String>,
}

/// What publishes a page of metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SourceKind {
    /// An inference server, or the embedded engine.
    Server,
    /// NVIDIA's DCGM exporter.
    Dcgm,
}

/// When an address was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SampleStage {
    /// Before the first measured request.
    Start,
    /// At a steady interval after that.
    During,
    /// After the last measured request.
    End,
}

/// A figure that goes up and down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gauge {
    /// The requests that wait.
    QueueDepth,
    /// The requests that are being worked on.
    Running,
    /// The share of the KV cache that is in use, as a mean over the engines.
    KvCacheUsage,
    /// The same share for the engine whose cache is fullest.
    FullestKvCacheUsage,
    /// The power that the GPUs draw, in watts.
    PowerW,
}

/// A figure that only grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Counter {
    /// The requests that have ended.
    Requests,
    /// The prompt tokens that were looked up in the prefix cache.
    PrefixQueries,
    /// Those that were found.
    PrefixHits,
    /// The requests that were paused or restarted to free memory.
    Preemptions,
    /// The tokens that speculative decoding proposed.
    DraftTokens,
    /// Those that were accepted.
    AcceptedTokens,
    /// The seconds that requests have waited in the queue.
    QueueSeconds,
    /// The number of waits in that sum.
    QueueWaits,
    /// The energy that the GPUs have used, in millijoules.
    EnergyMj,
}

impl ServerSample {
    pub fn case_key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.case, self.variant.as_deref()).at_point(self.point.as_ref())
    }
}
