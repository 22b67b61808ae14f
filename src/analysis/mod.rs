//! Summaries, gates and the verdict, as pure functions of records.

mod figures;
mod gates;
mod samples;
mod summary;
mod tally;
mod warnings;

pub use self::summary::Verdict;
pub(crate) use self::{
    figures::Distribution,
    gates::judge,
    samples::Samples,
    summary::{
        CacheSummary, CaseLoad, CaseSummary, ClientLoad, Doubt, Environment, GateResult, PopulationSummary, Scope,
        SliceSummary, Summary, TargetSummary,
    },
    tally::Tally,
};
