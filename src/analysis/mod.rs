//! Turns records into figures, validity issues, gate results and a verdict. Nothing here does any I/O.
//!
//! `stats` accumulates the records of a case, and `case_summary` turns that into figures and checks them with `validity`.
//! `run_summary` then compares the cases with their references and applies the `gates`. The stored types are in `format`.

mod baseline;
mod case_summary;
mod findings;
mod format;
mod gates;
mod run_summary;
mod search;
mod search_step;
mod server;
mod server_changes;
#[cfg(test)]
mod simulation;
mod stats;
#[cfg(test)]
mod tests;
mod validity;

#[cfg(test)]
pub(crate) use self::case_summary::summarize_case;
pub(crate) use self::format::LaunchSummary;
pub use self::format::Verdict;
pub(crate) use self::format::{Counter, Gauge, SampleStage, ServerSample, SourceKind};
pub(crate) use self::{
    baseline::Baseline,
    format::{
        ApproximateLengths, CacheSummary, Capacity, CaseLoad, CasePlan, CaseSummary, ClientLoad, Comparison,
        Environment, FORMAT, Finding, FindingKind, GateResult, GaugeFigures, GroupSummary, IssueScope, Manifest,
        PointSummary, PopulationSummary, ReplicaSummary, RequestCounts, SearchResult, ServerFigures, ServerTimeline,
        SessionFigures, ShardSummary, SliceSummary, Summary, TargetSummary, ValidityIssue, VariantSummary,
    },
    gates::{MAIN_METRICS, confidence_interval},
    run_summary::{judge_search_case, summarize_run},
    search::{Trial, next_rate},
    server::server_timeline,
    stats::{Activity, CaseStats, Curves, MetricsAccumulator, Samples, StatsOptions},
    validity::rate_limit_warning,
};
