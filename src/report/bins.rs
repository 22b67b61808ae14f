//! The bins of a histogram that is drawn.

use serde::Serialize;

use crate::analysis::Samples;

#[derive(Serialize)]
pub(super) struct Bins {
    /// The bins grow by a factor.
    log: bool,
    /// Low, high and count.
    pub bins: Vec<(f64, f64, u64)>,
}

impl Bins {
    /// Up to `most` bins of the times from `low` to `high`, in milliseconds.
    pub fn of_times(samples: &Samples, (low, high): (u64, u64), most: usize) -> Self {
        let (floor, ceiling) = (low.max(1) as f64, high.max(1) as f64);
        // Bins narrower than the labels can tell apart would only show rounding.
        let count = (((ceiling / floor - 1.0) * 100.0) as usize).clamp(1, most);
        // A long tail would squeeze everything else into one bin. So would a gap of nothing, on a logarithmic axis.
        let log = (8.0..1e5).contains(&(ceiling / floor));
        let edge = |bin: usize| match bin as f64 / count as f64 {
            share if log => floor * (ceiling / floor).powf(share),
            share => floor + (ceiling - floor) * share,
        };
        let edges: Vec<f64> = (0..=count).map(edge).collect();
        let mut bins: Vec<_> = edges.windows(2).map(|pair| (pair[0] / 1e6, pair[1] / 1e6, 0)).collect();
        for (value, times) in samples.values() {
            bins[edges[1..count].partition_point(|&edge| edge <= value as f64)].2 += times;
        }
        Self { log, bins }
    }

    /// The same for counts. Each bin holds as many whole numbers, its `high` included.
    pub fn of_counts(samples: &Samples, (low, high): (u64, u64), most: usize) -> Self {
        let width = (high - low + 1).div_ceil(most as u64);
        let starts = (low..=high).step_by(width as usize);
        let mut bins: Vec<_> = starts.map(|start| (start as f64, (start + width - 1) as f64, 0)).collect();
        for (value, times) in samples.values() {
            bins[((value - low) / width) as usize].2 += times;
        }
        Self { log: false, bins }
    }
}
