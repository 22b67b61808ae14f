//! Accumulates the records of a case, in memory that does not grow with their number unless `StatsOptions` asks for it.

mod accumulator;
mod activity;
mod anomalies;
mod backlog;
mod case_stats;
mod repeat_timing;
mod samples;
mod series_samples;
mod slo;
mod time_series;

pub(crate) use self::{
    accumulator::MetricsAccumulator,
    activity::Activity,
    anomalies::{APPROXIMATE_PERCENT, Anomalies, LengthMismatch},
    backlog::Backlog,
    case_stats::{Breakdown, CaseStats, Curves, OutputSample, StatsOptions},
    samples::Samples,
};
