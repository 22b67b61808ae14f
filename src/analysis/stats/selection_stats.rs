//! Accumulates the records of a case that one gate's `where` selects.
//!
//! Unlike a group of a breakdown, a selection keeps all that judging needs: its repeats, anomalies and outputs.

use super::{
    accumulator::{Extent, MetricsAccumulator, Observation},
    accumulator_map::AccumulatorMap,
    anomalies::Anomalies,
    options::StatsOptions,
    output_digests::OutputDigests,
};
use crate::{
    analysis::format::{CaseLoad, Figures},
    record::Record,
    spec::Selector,
};

pub(crate) struct SelectionStats {
    pub selector: Selector,
    pub pooled: MetricsAccumulator,
    repeats: AccumulatorMap<u32>,
    pub anomalies: Anomalies,
    pub outputs: OutputDigests,
}

impl SelectionStats {
    pub(super) fn new(selector: Selector, load: &CaseLoad, options: &StatsOptions) -> Self {
        Self {
            selector,
            pooled: MetricsAccumulator::new(load.pace, options.slo_rules(), Extent::Group),
            repeats: AccumulatorMap::new(load.pace, options.slo_rules(), Extent::Group),
            anomalies: Anomalies::default(),
            outputs: OutputDigests::default(),
        }
    }

    /// Adds a measured request that the selector matches, or what happened to its session.
    pub(super) fn add(&mut self, record: &Record, observation: Observation, load: &CaseLoad, options: &StatsOptions) {
        self.pooled.add(record, observation);
        if load.repeats > 1 {
            self.repeats.add(record.repeat, record, observation);
        }
        if matches!(observation, Observation::Request) {
            self.anomalies.add(record);
            if options.keep_outputs {
                self.outputs.add(record);
            }
        }
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.anomalies.merge(&later.anomalies);
        self.pooled.merge(later.pooled);
        self.repeats.merge(later.repeats);
        self.outputs.merge(later.outputs);
    }

    /// Returns the figures of all repeats, with their rates over the duration of the case's `whole` figures.
    pub fn pooled_figures(&self, whole: &Figures) -> Figures {
        self.pooled.figures_over(whole.duration_s)
    }

    /// Returns the figures of each repeat, with their rates over the duration of the case's same repeat.
    pub fn repeat_figures(&self, whole_repeats: &[Figures]) -> Vec<Figures> {
        (0..).zip(whole_repeats).map(|(repeat, whole)| self.repeats.figures_over(&repeat, whole.duration_s)).collect()
    }
}
