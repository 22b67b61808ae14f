//! The metrics: their names, how each is computed, and how gates treat it.
//!
//! Each metric is one row in `table.rs`.

mod definition;
mod dimension;
mod distribution;
mod name;
mod table;

pub(crate) use self::{
    definition::{Direction, IntervalEnd, IntervalStart, SampleSource, Tag},
    dimension::Dimension,
    distribution::{Distribution, Statistic},
    name::Metric,
    table::{Metrics, SampleTotals, Scalar, Series, Totals, Work, ratio},
};
