//! The part of a population that one traffic class has to make.

use std::ops::Range;

use super::layout::SliceSize;
use crate::random::RandomStream;

/// What is asked of a class's source.
#[derive(Clone)]
pub(super) struct ClassPart {
    /// The class's requests or sessions in each slice.
    pub sizes: Vec<SliceSize>,
    /// This is set if other classes draw from the same dataset.
    pub rows: Option<RowShare>,
}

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
