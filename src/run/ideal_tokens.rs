//! Gives each measured record of a round the prompt tokens that an unbounded prefix cache would have held.

use std::ops::Range;

use super::workload::Workload;
use crate::{
    record::{Phase, Record},
    spec::{CachePolicy, Settings},
    workload::{CacheTraffic, Entry, IdealReuse, Round, ideal_reuse},
};

/// The ideal reuse of each measured request of one round. It is worked out before the round's clock starts.
#[derive(Default)]
pub(super) struct IdealTokens {
    /// The line in the population of the first measured request.
    first_line: usize,
    by_line: Vec<IdealReuse>,
}

impl IdealTokens {
    pub fn new(workload: &Workload, spec: &Settings, policy: CachePolicy, round: &Round) -> Self {
        let entries = &workload.population.entries;
        // A batch is many prompts, and where a server puts images decides what follows them in a prefix.
        if spec.batch_shape().is_some() || workload.images.is_some() {
            return Self::default();
        }
        let is_warmup_cleared = matches!(policy, CachePolicy::Cold | CachePolicy::Primed);
        let models = spec.target.endpoint().and_then(|endpoint| endpoint.model.as_ref());
        let traffic = CacheTraffic {
            entries,
            warmup: if is_warmup_cleared { 0..0 } else { round.warmup.clone() },
            primers: workload.primer(round).map(|primer| &primer.request).into_iter().collect(),
            measured: round.measured.clone(),
            model_of: &|index| models.map(|models| models.name_for_line(spec.seed, index)),
        };
        Self { first_line: line_count(entries, 0..round.measured.start), by_line: ideal_reuse(&traffic) }
    }

    /// Completes a record. A turn with earlier replies in it keeps the figure that its session took from them.
    pub fn fill(&self, record: &mut Record) {
        let reuse = (record.entry as usize).checked_sub(self.first_line).and_then(|index| self.by_line.get(index));
        match reuse.filter(|_| record.phase == Phase::Measured && !record.requested.media) {
            Some(reuse) if reuse.assumes_full_replies => {}
            reuse => record.ideal_cached_tokens = reuse.map(|reuse| reuse.cached_tokens),
        }
    }
}

fn line_count(entries: &[Entry], indices: Range<usize>) -> usize {
    entries[indices].iter().map(|entry| entry.session.as_ref().map_or(1, |session| session.turns.len())).sum()
}
