//! Works out the energy that the GPUs used during a case, from the samples of DCGM exporters.
//!
//! An exporter refreshes its values only now and then, by default every 30 seconds. So the mean power is taken between
//! the first and the last refresh that fell within a repeat, and is then multiplied by the repeat's length.

use std::collections::BTreeMap;

use super::repeat_samples::RepeatSamples;
use crate::analysis::format::{Counter, Gauge, ServerSample, SourceKind};

/// A refresh is seen up to a second late, which is too large a part of a shorter time.
const MIN_SPAN_S: f64 = 10.0;
/// The refreshes must span this share of the repeat.
const MIN_SPAN_SHARE: f64 = 0.5;

/// A reading that differs from the one before it.
struct Refresh {
    time_s: f64,
    value: f64,
}

pub(super) fn energy_j(repeats: &[RepeatSamples]) -> Option<f64> {
    if repeats.is_empty() {
        return None;
    }
    repeats.iter().map(energy_of_repeat).sum()
}

fn energy_of_repeat(repeat: &RepeatSamples) -> Option<f64> {
    let samples = repeat.in_window(SourceKind::Dcgm);
    let mut by_exporter: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &sample in &samples {
        by_exporter.entry(&sample.url).or_default().push(sample);
    }
    if samples.first()?.source_count != by_exporter.len() {
        return None;
    }
    let min_span_s = MIN_SPAN_S.max(MIN_SPAN_SHARE * repeat.duration_s());
    let power_w: Option<f64> = by_exporter.values().map(|samples| mean_power_w(samples, min_span_s)).sum();
    Some(power_w? * repeat.duration_s())
}

fn mean_power_w(samples: &[&ServerSample], min_span_s: f64) -> Option<f64> {
    let span_s = |refreshes: &[Refresh]| {
        Some(refreshes.last()?.time_s - refreshes.first()?.time_s).filter(|&span_s| span_s >= min_span_s)
    };
    let energies = refreshes(samples, |sample| sample.counters.get(&Counter::EnergyMj).copied());
    if let Some(span_s) = span_s(&energies) {
        let used_mj = energies.last()?.value - energies.first()?.value;
        return Some(used_mj / 1e3 / span_s);
    }
    // Older GPUs have no energy counter.
    let powers = refreshes(samples, |sample| sample.gauges.get(&Gauge::PowerW).copied());
    let energy_between = |pair: &[Refresh]| pair[0].value.midpoint(pair[1].value) * (pair[1].time_s - pair[0].time_s);
    Some(powers.windows(2).map(energy_between).sum::<f64>() / span_s(&powers)?)
}

fn refreshes(samples: &[&ServerSample], value_of: fn(&ServerSample) -> Option<f64>) -> Vec<Refresh> {
    let refresh_between = |pair: &[&ServerSample]| {
        let value = value_of(pair[1])?;
        (value != value_of(pair[0])?).then_some(Refresh { time_s: pair[1].time_ns as f64 / 1e9, value })
    };
    samples.windows(2).filter_map(refresh_between).collect()
}
