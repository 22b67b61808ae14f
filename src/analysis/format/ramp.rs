//! The stored figures of a ramp, by the rate at which its requests fell due.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the requests of a ramp did against the SLO as the rate rose.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RampFigures {
    /// The lowest rate of the first part in which over 5% of the requests missed the SLO. Null if there is none.
    pub slo_broke_at_rate: Option<f64>,
    /// The ramp, cut into parts with equally many requests.
    pub parts: Vec<RampPart>,
}

/// The requests that fell due while a ramp rose from one rate to another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RampPart {
    /// The rate at which the first of them fell due.
    pub from_rate: f64,
    /// The rate at which the last of them fell due.
    pub to_rate: f64,
    /// Their number.
    pub requests: u64,
    /// Those that met the SLO.
    pub good: u64,
    /// Those that failed or broke a limit. The rest were undecided.
    pub missed: u64,
}
