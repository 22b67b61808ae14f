//! What a server published about itself during a case.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The server's own figures over a case's measured requests. What it does not publish is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ServerFigures {
    /// The requests that waited in its queues, over all replicas.
    pub queue_depth: Option<GaugeFigures>,
    /// The requests that it was working on, over all replicas.
    pub running: Option<GaugeFigures>,
    /// The share of its KV cache that was in use, from 0 to 1. `mean` is over all engines, and `max` is of the fullest.
    pub kv_cache_usage: Option<GaugeFigures>,
    /// The share of the prompt tokens that came from its prefix cache.
    pub prefix_hit_ratio: Option<f64>,
    /// The requests that it paused or restarted to free memory.
    pub preemptions: Option<f64>,
    /// The share of the draft tokens that it accepted.
    pub speculative_acceptance: Option<f64>,
    /// The energy that its GPUs used, in joules.
    pub energy_j: Option<f64>,
}

/// A figure that goes up and down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GaugeFigures {
    /// Its mean over time.
    pub mean: f64,
    /// Its highest sample.
    pub max: f64,
}

/// The server's gauges over the first repeat of a case, for the charts. Each list is empty, or as long as `times_s`.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct ServerTimeline {
    /// The seconds since the repeat's first measured request was due.
    pub times_s: Vec<f64>,
    pub queue_depth: Vec<Option<f64>>,
    pub running: Vec<Option<f64>>,
    pub kv_cache_usage: Vec<Option<f64>>,
}
