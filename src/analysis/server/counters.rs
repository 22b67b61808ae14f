//! Sums the growth of the server's counters over all replicas and repeats.

use super::repeat_samples::{RepeatSamples, from_every_source};
use crate::analysis::format::{Counter, SampleStage, SourceKind};

/// Returns how much a counter grew during the measured requests, if every replica was read before and after each repeat.
pub(super) fn growth(repeats: &[RepeatSamples], counter: Counter) -> Option<f64> {
    if repeats.is_empty() {
        return None;
    }
    repeats.iter().map(|repeat| growth_in_repeat(repeat, counter)).sum()
}

fn growth_in_repeat(repeat: &RepeatSamples, counter: Counter) -> Option<f64> {
    let starts = repeat.at_stage(SourceKind::Server, SampleStage::Start);
    from_every_source(&starts, |sample| sample.error.is_none().then_some(0.0))?;
    let ends = repeat.at_stage(SourceKind::Server, SampleStage::End);
    let values = from_every_source(&ends, |sample| sample.counters.get(&counter).copied())?;
    Some(values.iter().sum())
}
