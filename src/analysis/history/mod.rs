//! Follows each metric over many runs, and finds where it changed.
//!
//! `groups` sorts the runs into those that can be compared, and `values` takes a metric's value from each. `shifts`
//! finds the steps and creeps in those values, and `summarize` joins it all into the types of `format`.

mod creep;
mod format;
mod groups;
mod shifts;
mod summarize;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use self::{
    format::{Change, ChangeKind, Effect, HistorySummary, ListedRun, MetricSeries, PassedOver},
    summarize::{FoundRun, summarize_history},
};
