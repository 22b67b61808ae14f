//! Summaries, comparisons, gates and the verdict, as pure functions of records.

mod accumulator;
mod activity;
mod anomalies;
mod baseline;
mod cache_contamination;
mod case_stats;
mod change;
mod conclude;
mod figures;
mod gates;
mod manifest;
mod metadata;
mod samples;
mod search;
mod search_step;
#[cfg(test)]
mod simulation;
mod slo;
mod summary;
#[cfg(test)]
mod tests;
mod time_series;
mod uncertainty;
mod validity;
mod warnings;

pub use self::summary::Verdict;
pub(crate) use self::{
    accumulator::MetricsAccumulator,
    activity::Activity,
    baseline::Baseline,
    case_stats::{CaseStats, Curves},
    conclude::{conclude, rate_verdict},
    figures::{Distribution, Figures, Metrics, RequestCounts},
    gates::{Comparison, GateResult, MAIN_METRICS, interval_of},
    manifest::{CasePlan, FORMAT, Manifest},
    metadata::{
        CacheSummary, Environment, PopulationSummary, ShardSummary, SliceSummary, TargetSummary, VariantSummary,
    },
    samples::Samples,
    search::{SearchResult, next_rate},
    summary::{CaseLoad, CaseSummary, ClientLoad, ErrorGroup, IssueScope, Summary, ValidityIssue, label},
    time_series::Backlog,
};
