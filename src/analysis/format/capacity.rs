//! The stored answer of a run: the highest load that each configuration carried.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::case::CaseLoad;
use crate::case_key::{CaseKey, Point};

/// The highest measured load of one variant at one point that met the SLO and the gates.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Capacity {
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point, or null in a run without a sweep.
    pub point: Option<Point>,
    /// The case with that load. Null if no load met them, as are the figures below.
    pub case: Option<String>,
    /// Its load.
    pub load: Option<CaseLoad>,
    /// Its `requests_per_s`.
    pub requests_per_s: Option<f64>,
    /// Its `output_tokens_per_s`.
    pub output_tokens_per_s: Option<f64>,
    /// Its `cost_per_million_output_tokens`. Null without `cost`.
    pub cost_per_million_output_tokens: Option<f64>,
    /// Whether a higher load was measured and failed. If not, the true capacity may be higher.
    pub limit_found: bool,
    /// Why the capacity is no higher, in words.
    pub reason: String,
}

impl Capacity {
    pub fn case_key(&self) -> Option<CaseKey<'_>> {
        Some(CaseKey::new(self.case.as_deref()?, self.variant.as_deref()).at_point(self.point.as_ref()))
    }
}
