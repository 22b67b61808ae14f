//! Decides how much a report says about each case.

use crate::analysis::Summary;

/// A run with more cases than this is reported briefly, unless the user asks for more.
const MAX_DETAILED_CASES: usize = 4;

/// How much a report says about each case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Detail {
    /// Each case is one row of a table, and similar messages are given once.
    Brief,
    /// Everything is shown.
    Full,
}

impl Detail {
    /// Returns the default for a run. Searches and sweeps are about their answer, however few cases they have.
    pub fn suited_to(summary: &Summary) -> Self {
        let seeks_an_answer = !summary.search.is_empty() || !summary.points.is_empty();
        let max_cases = if seeks_an_answer { 1 } else { MAX_DETAILED_CASES };
        if summary.cases.len() > max_cases { Self::Brief } else { Self::Full }
    }
}
