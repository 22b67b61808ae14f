//! The metrics: their names, how each is computed, and how gates treat it.
//!
//! Each metric is one row in `table.rs`.

mod check_counts;
mod definition;
mod dimension;
mod distribution;
mod name;
mod peer_names;
mod table;

pub(crate) use self::{
    check_counts::{CheckCounts, CheckFigures},
    definition::{Direction, IntervalEnd, IntervalStart, SampleSource, Tag},
    dimension::{Dimension, parse_turns},
    distribution::{Distribution, Statistic},
    name::Metric,
    peer_names::PeerMetric,
    table::{Metrics, SampleTotals, Scalar, Series, Totals, Work, ratio},
};
