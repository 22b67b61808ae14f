//! The data that every report is rendered from.

use crate::analysis::{Activity, Baseline, CaseStats, Summary};

/// The results of one run, ready to be rendered in any format.
pub(crate) struct Report {
    pub summary: Summary,
    /// The samples of each case, in the order of `summary.cases`.
    pub case_stats: Vec<CaseStats>,
    /// The request timeline and the throughput over time of each case, in the order of `summary.cases`.
    pub activities: Vec<Activity>,
    /// The earlier run that this run was compared with.
    pub baseline: Option<Baseline>,
}
