//! Sorts a case's samples by repeat, and joins those of several addresses.

use std::{collections::BTreeMap, ops::RangeInclusive};

use crate::analysis::{
    format::{SampleStage, ServerSample, SourceKind},
    stats::CaseStats,
};

/// The samples of one repeat.
pub(super) struct RepeatSamples<'a> {
    pub repeat: u32,
    /// The time from when its first measured request was due until its last had ended.
    pub window_ns: RangeInclusive<u64>,
    samples: Vec<&'a ServerSample>,
}

impl<'a> RepeatSamples<'a> {
    /// Returns an item for each repeat that has measured requests, even if it has no samples.
    pub fn of_case(stats: &'a CaseStats) -> Vec<Self> {
        let mut by_repeat: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for sample in &stats.server_samples {
            by_repeat.entry(sample.repeat).or_default().push(sample);
        }
        let repeats = stats.pooled.repeats.iter().map(|(&repeat, timing)| Self {
            repeat,
            window_ns: timing.due.first_ns..=timing.last_done_ns.max(timing.due.first_ns),
            samples: by_repeat.remove(&repeat).unwrap_or_default(),
        });
        repeats.collect()
    }

    pub fn duration_s(&self) -> f64 {
        (self.window_ns.end() - self.window_ns.start()) as f64 / 1e9
    }

    pub fn at_stage(&self, source: SourceKind, stage: SampleStage) -> Vec<&'a ServerSample> {
        self.samples.iter().copied().filter(|sample| sample.source == source && sample.stage == stage).collect()
    }

    /// Returns the samples that were taken while the measured requests ran.
    pub fn in_window(&self, source: SourceKind) -> Vec<&'a ServerSample> {
        let mut samples = self.at_stage(source, SampleStage::During);
        samples.retain(|sample| self.window_ns.contains(&sample.time_ns));
        samples
    }
}

/// Returns a value from the sample of each address. If one is missing, a sum would be too low, so there are none.
pub(super) fn from_every_source(
    samples: &[&ServerSample],
    value_of: impl Fn(&ServerSample) -> Option<f64>,
) -> Option<Vec<f64>> {
    if samples.first()?.source_count != samples.len() {
        return None;
    }
    samples.iter().map(|sample| value_of(sample)).collect()
}
