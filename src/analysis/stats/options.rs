//! The options that say what a case accumulates.

use std::collections::BTreeSet;

use super::slo::SloRules;
use crate::spec::{ClassSlos, Gate, Selector, Slo};

/// Says what to accumulate beside the metrics. Both flags cost memory for every request.
#[derive(Clone, Default)]
pub(crate) struct StatsOptions {
    pub slo: Option<Slo>,
    /// The requests of these classes are held to their own SLO instead.
    pub class_slos: ClassSlos,
    /// The requests that each of these matches are also accumulated apart.
    pub selectors: BTreeSet<Selector>,
    /// Whether to keep a digest of each output, so that the case can be compared with another.
    pub keep_outputs: bool,
    /// Whether to compute the peak concurrency from the requests' times. Merged shards need this, because a record's
    /// own `in_flight` covers only one machine.
    pub recount_concurrency: bool,
}

impl StatsOptions {
    pub(super) fn slo_rules(&self) -> Option<SloRules> {
        SloRules::new(self.slo, &self.class_slos)
    }

    /// Returns the selectors whose requests these gates are judged on.
    pub fn selectors_of<'a>(gates: impl IntoIterator<Item = &'a Gate>) -> BTreeSet<Selector> {
        gates.into_iter().filter_map(Gate::request_selector).collect()
    }
}
