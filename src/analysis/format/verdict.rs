//! The stored outcomes of gates, comparisons and searches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    case_key::{CaseKey, Point},
    spec::{SearchBy, Selector},
};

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

/// One bound of one gate on one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GateResult {
    #[serde(flatten)]
    pub measured: Comparison,
    /// The requests that it judged. Left out if it judged the whole case.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// The highest value that passes.
    pub at_most: Option<f64>,
    /// The lowest value that passes.
    pub at_least: Option<f64>,
    /// The share by which the value may be worse than the reference.
    pub max_regression: Option<f64>,
    /// The gate's outcome.
    pub verdict: Verdict,
    /// The outcome in words.
    pub reason: String,
    /// If noise left a `max_regression` undecided, the allowance that an unchanged run of this setup would pass 19 times in
    /// 20. Left out otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decidable_allowance: Option<f64>,
    /// Another repeat could decide the gate, or change its outcome.
    #[serde(skip)]
    pub needs_more_repeats: bool,
}

/// One metric of one case, and how it stands to the reference.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Comparison {
    /// The metric.
    pub metric: String,
    /// The case.
    pub case: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point of the sweep. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// What was measured. Beside a reference, it is the geometric mean of the repeats that were compared.
    pub value: Option<f64>,
    /// The same of the reference.
    pub reference: Option<f64>,
    /// `value` / `reference` − 1.
    pub change: Option<f64>,
    /// The 95% interval, from the repeats: of `change` beside a reference, else of the repeats' mean value.
    pub interval: Option<[f64; 2]>,
    /// Whether `interval` also allows for the noise between a baseline's runs, and so is a 90% interval. Left out if not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub between_runs: bool,
}

impl Comparison {
    /// Returns how often `interval` holds the true value, as a percentage.
    pub fn confidence_percent(&self) -> u8 {
        if self.between_runs { 90 } else { 95 }
    }

    pub fn case_key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.case, self.variant.as_deref()).at_point(self.point.as_ref())
    }
}

/// What a search found. Each load in it was measured.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SearchResult {
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point of the sweep. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// What it varied.
    #[serde(default)]
    pub by: SearchBy,
    /// The highest rate, concurrency or speed that passed the gates.
    #[serde(default)]
    pub highest_passing: Option<f64>,
    /// The lowest one above that which failed them.
    #[serde(default)]
    pub lowest_failing: Option<f64>,
    /// `highest_passing` in a search by rate, and null in any other.
    pub highest_passing_rate: Option<f64>,
    /// `lowest_failing` in a search by rate, and null in any other.
    pub lowest_failing_rate: Option<f64>,
    /// Whether the two are within the resolution.
    pub found_limit: bool,
    /// It passes if any load did, unless the server stopped answering.
    pub verdict: Verdict,
    /// The outcome in words.
    pub reason: String,
}
