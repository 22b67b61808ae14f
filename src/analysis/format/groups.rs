//! The stored figures of groups of a case's requests: its breakdowns, and what the gates' `where` selects.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    case::{CaseSummary, ValidityIssue},
    figures::{Figures, RequestCounts},
};
use crate::{
    metric::{Dimension, Metric, Metrics},
    spec::Selector,
};

/// The groups of each dimension that has several, in the order of their values.
pub(crate) type Breakdowns = BTreeMap<Dimension, Vec<GroupSummary>>;

/// The requests of a case that share a value, such as their replica.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GroupSummary {
    /// What they share, as their records have it.
    pub value: String,
    /// How they ended.
    pub requests: RequestCounts,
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

/// The requests of a case that a gate's `where` selects.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SelectionSummary {
    /// What selects them.
    #[serde(rename = "where")]
    pub selector: Selector,
    #[serde(flatten)]
    pub pooled: Figures,
    /// The same for each repeat, in order. Empty if there is only one.
    pub repeats: Vec<Figures>,
    /// The same bound as a case's `highest_good_ratio`.
    #[serde(skip)]
    pub highest_good_ratio: Option<f64>,
    /// The doubts that these requests alone give rise to. Those of the case concern them too.
    #[serde(rename = "doubts")]
    pub validity_issues: Vec<ValidityIssue>,
}

impl CaseSummary {
    /// Returns the selected requests as a case of their own, or `None` if the case's target has no such requests.
    pub fn select(&self, selector: &Selector) -> Option<Self> {
        let selection = self.selections.iter().find(|selection| selection.selector == *selector)?;
        Some(self.narrowed_to(selection))
    }

    /// Returns a selection as a case of its own, so that it is checked and judged by the same code.
    pub fn narrowed_to(&self, selection: &SelectionSummary) -> Self {
        let mut pooled = selection.pooled.clone();
        // The load of the whole case bounds how many of these requests a lagging client can have delayed.
        pooled.metrics.peak_concurrency = self.pooled.metrics.peak_concurrency;
        pooled.metrics.offered_requests_per_s = self.pooled.metrics.offered_requests_per_s;
        Self {
            name: self.name.clone(),
            variant: self.variant.clone(),
            load: self.load,
            pooled,
            repeats: selection.repeats.clone(),
            breakdowns: Breakdowns::new(),
            selections: Vec::new(),
            selected_failures: BTreeMap::new(),
            highest_good_ratio: selection.highest_good_ratio,
            reconnects: 0,
            errors: Vec::new(),
            client: self.client,
            validity_issues: selection.validity_issues.iter().chain(&self.validity_issues).cloned().collect(),
            warnings: Vec::new(),
        }
    }
}
