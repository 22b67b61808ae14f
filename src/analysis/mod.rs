//! Turns records into figures, validity issues, gate results and a verdict. Nothing here does any I/O.
//!
//! `stats` accumulates the records of a case, and `case_summary` turns that into figures and checks them with `validity`.
//! `run_summary` then compares the cases with their references and applies the `gates`. The stored types are in `format`.

mod adaptive_repeats;
mod baseline;
mod capacity;
mod case_summary;
mod change_points;
mod findings;
mod format;
mod gates;
pub(crate) mod history;
mod run_summary;
mod search;
mod search_step;
mod server;
mod server_changes;
#[cfg(test)]
mod simulation;
mod stats;
mod sweep;
#[cfg(test)]
mod tests;
mod validity;

pub(crate) use self::format::LaunchSummary;
pub(crate) use self::format::{Counter, Gauge, SampleStage, ServerSample, SourceKind};
pub use self::format::{Tags, Verdict};
pub(crate) use self::{
    adaptive_repeats::needs_more_repeats,
    baseline::Baseline,
    capacity::{best_choices, explain_saturation, workload_of},
    case_summary::summarize_case,
    format::{
        ApproximateLengths, BestChoice, CacheSummary, Capacity, CaseLoad, CasePlan, CaseSummary, ClientLoad,
        Comparison, Environment, FORMAT, GateResult, GaugeFigures, GroupSummary, IssueScope, Manifest, PointSummary,
        PopulationSummary, ReplicaSummary, RequestCounts, Saturation, SearchResult, SessionFigures, ShardSummary,
        SliceSummary, Summary, TargetSummary, ValidityIssue, VariantSummary,
    },
    format::{DroppedAttempt, PointManifest, RunFile, SweepManifest},
    gates::{MAIN_METRICS, confidence_interval},
    run_summary::{judge_search_case, summarize_run},
    search::{Trial, next_level},
    server::server_timeline,
    stats::{Activity, CaseStats, Curves, MetricsAccumulator, Samples, StatsOptions},
    sweep::{MeasuredPoint, summarize_sweep},
    validity::rate_limit_warning,
};
