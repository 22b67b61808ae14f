//! A histogram of times, drawn with block characters.

use super::{Table, bins::Bins, number};
use crate::analysis::Samples;

const BINS: usize = 8;
const WIDTH: u64 = 32;

pub(super) fn histogram(samples: &Samples) -> Table {
    let bins = Bins::of_times(samples, (samples.min, samples.max), BINS).bins;
    let tallest = bins.iter().map(|bin| bin.2).max().unwrap_or(1);
    let mut table = Table::new("><>><");
    for (low, high, count) in bins {
        let eighths = (8 * WIDTH * count).div_ceil(tallest) as usize;
        let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        table.row([number(low), "to".into(), number(high), count.to_string(), bar]);
    }
    table
}
