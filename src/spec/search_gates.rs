//! Works out the parts of a search that follow from the spec's gates.

use super::{
    gate::Gate,
    search::{Search, SearchBy},
    values::Count,
};
use crate::metric::{Metric, Tag};

impl Search {
    /// Returns whether each step must meet the SLO even if no gate says so. A search by rate whose gates bound its speed
    /// is judged by those alone.
    pub fn holds_steps_to_slo(&self, gates: &[Gate]) -> bool {
        let bounds_speed = |gate: &Gate| Metric::parse(&gate.metric).is_some_and(|metric| metric.has_tag(Tag::Speed));
        self.by != SearchBy::Rate || !gates.iter().any(bounds_speed)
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
