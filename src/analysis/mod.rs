//! Summaries, gates and the verdict, as pure functions of records.

mod gates;
mod samples;
mod summary;
mod tally;
mod warnings;

pub use self::summary::Verdict;
pub(crate) use self::{
    gates::judge,
    samples::Samples,
    summary::{
        CaseLoad, CaseSummary, Distribution, Environment, GateResult, PopulationSummary, SliceSummary, Summary,
        TargetSummary,
    },
    tally::Tally,
};
