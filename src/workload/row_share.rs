//! Divides the rows of a dataset among the traffic classes that draw from it.

use std::ops::Range;

use crate::random::RandomStream;

/// The rows of a dataset that are one class's alone. Each row has a seeded number from 0 to 1, the same for all classes.
#[derive(Clone)]
pub(super) struct RowShare {
    /// The spec's own seed.
    pub seed: u64,
    /// The class has the rows whose number is in this range.
    pub range: Range<f64>,
}

impl RowShare {
    pub fn contains(&self, row_number: u64) -> bool {
        self.range.contains(&RandomStream::new(self.seed, "class of row", &[row_number]).unit_interval())
    }
}
