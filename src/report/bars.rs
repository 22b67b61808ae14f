//! A histogram of times, drawn with block characters.

use super::{Table, number};
use crate::analysis::Samples;

const BINS: usize = 8;
const WIDTH: u64 = 32;

pub(super) fn histogram(samples: &Samples) -> Table {
    let (low, high) = (samples.min.max(1) as f64, samples.max.max(1) as f64);
    // Bins narrower than the labels can tell apart would only show rounding.
    let bins = (((high / low - 1.0) * 100.0) as usize).clamp(1, BINS);
    // A long tail would squeeze everything else into one bin, so then the bins grow by a factor.
    let edge = |bin: usize| match bin as f64 / bins as f64 {
        share if high > 8.0 * low => low * (high / low).powf(share),
        share => low + (high - low) * share,
    };
    let mut counts = vec![0; bins];
    for bucket in samples.histogram.iter_recorded() {
        let value = samples.histogram.median_equivalent(bucket.value_iterated_to()) as f64;
        counts[(1..bins).filter(|&bin| edge(bin) <= value).count()] += bucket.count_at_value();
    }
    let tallest = counts.iter().copied().max().unwrap_or(1);
    let mut table = Table::new("><>><");
    for (bin, &count) in counts.iter().enumerate() {
        let eighths = (8 * WIDTH * count).div_ceil(tallest) as usize;
        let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        table.row([number(edge(bin) / 1e6), "to".into(), number(edge(bin + 1) / 1e6), count.to_string(), bar]);
    }
    table
}
