//! Groups samples into the bins of the histograms that the terminal and HTML reports draw.

use std::ops::{Range, RangeInclusive};

use crate::analysis::Samples;

const NANOS_PER_MILLI: f64 = 1e6;

/// The ratios of the longest time to the shortest at which bins are spaced logarithmically.
///
/// With linear bins, a long tail would squeeze all other samples into one bin. With logarithmic bins, a time of almost
/// zero would do the same, so the range has an upper end.
const LOGARITHMIC_RATIOS: Range<f64> = 8.0..1e5;

/// The bins of one histogram, in ascending order.
pub(super) struct HistogramBins {
    /// Whether each bin is wider than the one before by a constant factor.
    pub is_logarithmic: bool,
    pub bins: Vec<HistogramBin>,
}

/// The number of samples between two edges.
pub(super) struct HistogramBin {
    pub low: f64,
    pub high: f64,
    pub count: u64,
}

impl HistogramBins {
    /// Groups times into at most `max_bins` bins that cover `range_ns`. The bins' edges are in milliseconds.
    pub fn of_times(samples: &Samples, range_ns: RangeInclusive<u64>, max_bins: usize) -> Self {
        let low = (*range_ns.start()).max(1) as f64;
        let high = (*range_ns.end()).max(1) as f64;
        let ratio = high / low;
        let is_logarithmic = LOGARITHMIC_RATIOS.contains(&ratio);
        // Labels have three digits, so bins narrower than 1% of the shortest time would only show rounding.
        let spread_percent = (ratio - 1.0) * 100.0;
        let bin_count = (spread_percent as usize).clamp(1, max_bins);

        let edge_ns = |index: usize| {
            let fraction = index as f64 / bin_count as f64;
            if is_logarithmic { low * ratio.powf(fraction) } else { low + (high - low) * fraction }
        };
        let edges_ns: Vec<f64> = (0..=bin_count).map(edge_ns).collect();
        let mut bins: Vec<_> = edges_ns
            .windows(2)
            .map(|edges| HistogramBin { low: edges[0] / NANOS_PER_MILLI, high: edges[1] / NANOS_PER_MILLI, count: 0 })
            .collect();

        let inner_edges_ns = &edges_ns[1..bin_count];
        for (value, count) in samples.values() {
            let index = inner_edges_ns.partition_point(|&edge| edge <= value as f64);
            bins[index].count += count;
        }
        Self { is_logarithmic, bins }
    }

    /// Groups whole numbers, such as token counts, into at most `max_bins` bins that cover `range`.
    ///
    /// The bins are equally wide, and each includes both of its edges.
    pub fn of_counts(samples: &Samples, range: RangeInclusive<u64>, max_bins: usize) -> Self {
        let low = *range.start();
        let bin_width = (range.end() - low + 1).div_ceil(max_bins as u64);
        let mut bins: Vec<_> = range
            .step_by(bin_width as usize)
            .map(|start| HistogramBin { low: start as f64, high: (start + bin_width - 1) as f64, count: 0 })
            .collect();

        for (value, count) in samples.values() {
            let index = ((value - low) / bin_width) as usize;
            bins[index].count += count;
        }
        Self { is_logarithmic: false, bins }
    }
}
