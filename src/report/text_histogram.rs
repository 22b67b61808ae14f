//! Draws a histogram of times with block characters, for the terminal report.

use super::{
    bins::{HistogramBin, HistogramBins},
    numbers::format_number,
    text_table::{
        Alignment::{Left, Right},
        TextTable,
    },
};
use crate::analysis::Samples;

const MAX_BINS: usize = 8;
/// The length of the longest bar, in characters.
const MAX_BAR_LENGTH: f64 = 32.0;
/// The last character of a bar, indexed by the number of eighths that it fills.
const PARTIAL_BLOCKS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Returns a table with a row for each bin: its range in milliseconds, its count and its bar.
pub(super) fn render(samples: &Samples) -> TextTable {
    let bins = HistogramBins::of_times(samples, samples.min..=samples.max, MAX_BINS).bins;
    let max_count = bins.iter().map(|bin| bin.count).max().unwrap_or(1);

    let mut table = TextTable::with_columns([Right, Left, Right, Right, Left]);
    for HistogramBin { low, high, count } in bins {
        let bar = text_bar(count as f64 / max_count as f64);
        table.push_row([format_number(low), "to".into(), format_number(high), count.to_string(), bar]);
    }
    table
}

/// Returns a bar that has this share of the longest one's length. Only a share of zero has no bar.
pub(crate) fn text_bar(share: f64) -> String {
    let eighths = (8.0 * MAX_BAR_LENGTH * share).ceil() as usize;
    "█".repeat(eighths / 8) + PARTIAL_BLOCKS[eighths % 8]
}
