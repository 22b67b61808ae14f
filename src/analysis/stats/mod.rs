//! Accumulates the records of a case, in memory that does not grow with their number unless `StatsOptions` asks for it or
//! the case is a ramp.

mod accumulator;
mod accumulator_map;
mod activity;
mod anomalies;
mod backlog;
mod case_stats;
mod context_bins;
mod histogram;
mod live_sessions;
mod options;
mod outcomes;
mod output_digests;
mod ramp_requests;
mod repeat_timing;
mod samples;
mod selection_stats;
mod series_samples;
mod session_backlog;
mod session_counts;
mod slo;
mod stream_pauses;
mod time_series;

pub(crate) use self::{
    accumulator::MetricsAccumulator,
    activity::Activity,
    anomalies::{APPROXIMATE_PERCENT, Anomalies, LengthMismatch},
    backlog::Backlog,
    case_stats::{CaseStats, Curves},
    options::StatsOptions,
    output_digests::OutputSample,
    samples::Samples,
    selection_stats::SelectionStats,
    stream_pauses::{Pause, Prefill, Stream, StreamPauses},
};
