//! Accumulates requests apart by a key, such as their repeat or their replica.

use std::collections::BTreeMap;

use super::{
    accumulator::{Extent, MetricsAccumulator, Observation},
    slo::SloRules,
};
use crate::{analysis::format::Figures, record::Record, spec::Pace};

/// An accumulator for each key that has a request.
pub(super) struct AccumulatorMap<Key> {
    pace: Pace,
    slo: Option<SloRules>,
    extent: Extent,
    accumulators: BTreeMap<Key, MetricsAccumulator>,
}

impl<Key: Ord> AccumulatorMap<Key> {
    pub fn new(pace: Pace, slo: Option<SloRules>, extent: Extent) -> Self {
        Self { pace, slo, extent, accumulators: BTreeMap::new() }
    }

    pub fn add(&mut self, key: Key, record: &Record, observation: Observation) {
        let new_accumulator = || MetricsAccumulator::new(self.pace, self.slo.clone(), self.extent);
        self.accumulators.entry(key).or_insert_with(new_accumulator).add(record, observation);
    }

    pub fn merge(&mut self, later: Self) {
        for (key, later_accumulator) in later.accumulators {
            match self.accumulators.get_mut(&key) {
                Some(accumulator) => accumulator.merge(later_accumulator),
                None => drop(self.accumulators.insert(key, later_accumulator)),
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &MetricsAccumulator)> {
        self.accumulators.iter()
    }

    pub fn duration_s(&self, key: &Key) -> Option<f64> {
        self.accumulators.get(key)?.duration_s()
    }

    /// Returns the figures of one key, with their rates over `duration_s`. They are null if it has no request.
    pub fn figures_over(&self, key: &Key, duration_s: Option<f64>) -> Figures {
        match self.accumulators.get(key) {
            Some(accumulator) => accumulator.figures_over(duration_s),
            None => MetricsAccumulator::new(self.pace, self.slo.clone(), self.extent).figures(),
        }
    }
}
