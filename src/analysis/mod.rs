//! Summaries, comparisons, gates and the verdict, as pure functions of records.

mod account;
mod activity;
mod anomalies;
mod baseline;
mod cache_contamination;
mod change;
mod conclude;
mod figures;
mod gates;
mod manifest;
mod samples;
mod search;
mod search_step;
mod setting;
#[cfg(test)]
mod simulation;
mod slo;
mod summary;
mod tally;
#[cfg(test)]
mod tests;
mod time_series;
mod uncertainty;
mod validity;
mod warnings;

pub use self::summary::Verdict;
pub(crate) use self::{
    account::{Account, Curves},
    activity::Activity,
    baseline::Baseline,
    conclude::{conclude, rate_verdict},
    figures::{Distribution, Figures, Metrics, RequestCounts},
    gates::{Comparison, GateResult, MAIN_METRICS, interval_of},
    manifest::{CasePlan, FORMAT, Manifest},
    samples::Samples,
    search::{SearchResult, next_rate},
    setting::{
        CacheSummary, Environment, PopulationSummary, ShardSummary, SliceSummary, TargetSummary, VariantSummary,
    },
    summary::{CaseLoad, CaseSummary, ClientLoad, Doubt, ErrorGroup, Scope, Summary, label},
    tally::Tally,
    time_series::Backlog,
};
