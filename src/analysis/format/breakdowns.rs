//! The stored figures of a case's requests by replica and by model.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::figures::RequestCounts;
use crate::metric::{CheckFigures, Dimension, Metric, Metrics};

/// The groups of each dimension that has several, in the order of their values.
pub(crate) type Breakdowns = BTreeMap<Dimension, Vec<GroupSummary>>;

/// The requests of a case that share a value, such as their replica.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GroupSummary {
    /// What they share, as their records have it.
    pub value: String,
    /// How they ended.
    pub requests: RequestCounts,
    /// How they did in the spec's `checks`. Left out without any.
    #[serde(default, skip_serializing_if = "CheckFigures::is_empty")]
    pub checks: CheckFigures,
    /// Their figures. Rates are over the case's `duration_s`, so those of the groups add up to the case's.
    pub metrics: Metrics,
}

impl GroupSummary {
    pub fn value_of(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Series(series, statistic) => Some(self.metrics.series(series)?.get(statistic)),
            Metric::Scalar(scalar) => self.metrics.scalar(scalar),
        }
    }
}
