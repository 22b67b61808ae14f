//! Works out the parts of a search that follow from the spec's gates.

use super::{
    gate::Gate,
    search::{Search, SearchBy},
    values::Count,
};
use crate::metric::Metric;

impl Search {
    /// Returns whether each step must meet the SLO even if no gate says so. A search by rate that has gates is judged by
    /// those alone, as it has been since the first release.
    pub fn holds_steps_to_slo(&self, gates: &[Gate]) -> bool {
        self.by != SearchBy::Rate || gates.is_empty()
    }

    /// Sets `min_requests` so that no gate is inconclusive at a low concurrency, which would end the search there.
    pub(super) fn fill_min_requests(&mut self, gates: &[Gate]) {
        let Some(per_stream) = self.requests_per_stream else { return };
        let needed_by = |gate: &Gate| match Metric::parse(&gate.metric)? {
            Metric::Series(_, statistic) => statistic.min_samples(),
            Metric::Scalar(_) => None,
        };
        let needed = gates.iter().filter_map(needed_by).max().unwrap_or(0) as u32;
        self.min_requests.get_or_insert(Count(needed.max(2 * per_stream.0)));
    }
}
