//! Sorts a stream of rows by time, and holds each row only until no earlier one can follow.
//!
//! A log that is written as its requests end is nearly in order, so only about one request's duration of it is held.

use std::collections::BTreeMap;

use crate::{
    error::Result,
    workload::{
        read::{Row, RowVisitor},
        size_limit::check_population_size,
    },
};

pub(super) struct RowSorter {
    /// The most by which a row's time is before that of a row above it, in microseconds.
    max_lateness: i64,
    latest_time: i64,
    /// The rows by their time, and then by their number.
    held: BTreeMap<(i64, u64), Row>,
}

impl RowSorter {
    pub fn new(max_lateness: i64) -> Self {
        Self { max_lateness, latest_time: i64::MIN, held: BTreeMap::new() }
    }

    /// Takes a row with its time, and passes on the rows whose turn has come.
    pub fn add(&mut self, time: i64, row: Row, visit: &mut RowVisitor) -> Result<()> {
        self.latest_time = self.latest_time.max(time);
        self.held.insert((time, row.number), row);
        while let Some(first) = self.held.first_entry()
            && first.key().0 <= self.latest_time - self.max_lateness
        {
            visit(first.remove())?;
        }
        check_population_size(self.held.len() as u64, 0)
            .map_err(|error| error.fix("sort the log by time, oldest first, or cut a window with `load.trace`"))
    }

    pub fn finish(self, visit: &mut RowVisitor) -> Result<()> {
        self.held.into_values().try_for_each(visit)
    }
}
