//! The stored answer of a run: the highest load that each configuration carried, and the best of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::case::CaseLoad;
use crate::case_key::{CaseKey, Point};

/// The highest measured load of one variant at one point that met the SLO and the gates.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Capacity {
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point, or null in a run without a sweep.
    pub point: Option<Point>,
    /// The case with that load. Null if no load was shown to meet them, as are the figures below.
    pub case: Option<String>,
    /// Its load.
    pub load: Option<CaseLoad>,
    /// Its `requests_per_s`.
    pub requests_per_s: Option<f64>,
    /// Its `output_tokens_per_s`.
    pub output_tokens_per_s: Option<f64>,
    /// Its `cost_per_million_output_tokens`. Null without `cost`.
    pub cost_per_million_output_tokens: Option<f64>,
    /// Whether the next higher load was measured and failed, and in a search was within the resolution. If not, the
    /// true capacity may be much higher.
    pub limit_found: bool,
    /// The case with the next higher load, or with the lowest load if none met them. Null unless that case failed.
    pub failing_case: Option<String>,
    /// Why the capacity is no higher, in words.
    pub reason: String,
}

/// The best of the capacities that were measured under one workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct BestChoice {
    /// The swept values that make up the workload, such as `source.input_tokens`. Null if all points share theirs.
    pub workload: Option<Point>,
    /// The chosen variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The chosen point, or null in a run without a sweep.
    pub point: Option<Point>,
    /// The case of its capacity. Null if nothing could be chosen.
    pub case: Option<String>,
    /// The metric that decided: `cost_per_million_output_tokens`, `output_tokens_per_s` or `requests_per_s`.
    pub metric: Option<String>,
    /// Whether the measurements rule out that another choice is as good.
    pub is_clear: bool,
    /// Why it was chosen and what keeps the choice from being clear, or why nothing was chosen, in words.
    pub reason: String,
}

impl Capacity {
    pub fn case_key(&self) -> Option<CaseKey<'_>> {
        Some(self.key_of(self.case.as_deref()?))
    }

    /// Returns the key of a case of the same variant and point.
    pub fn key_of<'a>(&'a self, case_name: &'a str) -> CaseKey<'a> {
        CaseKey::new(case_name, self.variant.as_deref()).at_point(self.point.as_ref())
    }
}

impl BestChoice {
    pub fn case_key(&self) -> Option<CaseKey<'_>> {
        Some(CaseKey::new(self.case.as_deref()?, self.variant.as_deref()).at_point(self.point.as_ref()))
    }
}
