//! The stored description of one point of a sweep.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    metadata::{CacheSummary, Environment, PopulationSummary, TargetSummary, VariantSummary},
    verdict::Verdict,
};
use crate::{
    case_key::Point,
    spec::{ClassSlos, Cost, Slo},
};

/// How one point of a sweep ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PointSummary {
    /// The value of each swept key.
    pub point: Point,
    /// The verdict on its cases. It is `interrupted` for a point that has not run to its end, and `fail` for one that
    /// has an `error`.
    pub verdict: Verdict,
    /// Why it could not be measured, or null.
    pub error: Option<String>,
    /// What was sent. Null if the point was not measured, as are the four fields below.
    #[serde(default)]
    pub population: Option<PopulationSummary>,
    /// The file in the results folder that holds the population.
    #[serde(default)]
    pub population_file: Option<String>,
    /// What it was sent to: with variants, the first.
    #[serde(default)]
    pub target: Option<TargetSummary>,
    /// What was done about its prefix cache.
    #[serde(default)]
    pub cache: Option<CacheSummary>,
    /// Where it was sent from, and when the point started.
    #[serde(default)]
    pub environment: Option<Environment>,
    /// Its `cost`: with variants, the first one's. Left out if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// Each variant. Empty in a run without variants.
    #[serde(default)]
    pub variants: Vec<VariantSummary>,
    /// What made a request good.
    #[serde(default)]
    pub slo: Option<Slo>,
    /// The `slo` of each class that has its own. Left out if none has.
    #[serde(default, skip_serializing_if = "ClassSlos::is_empty")]
    pub class_slos: ClassSlos,
}

impl PointSummary {
    /// Returns the summary of a point that failed with `error`, or else has not started.
    pub fn unmeasured(point: Point, error: Option<String>) -> Self {
        Self {
            point,
            verdict: if error.is_some() { Verdict::Fail } else { Verdict::Interrupted },
            error,
            population: None,
            population_file: None,
            target: None,
            cache: None,
            environment: None,
            cost: None,
            variants: Vec::new(),
            slo: None,
            class_slos: ClassSlos::default(),
        }
    }
}
