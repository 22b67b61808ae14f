//! Gives each measured record of a round the prompt tokens that an unbounded prefix cache would have held.

use super::workload::Workload;
use crate::{
    record::{Phase, Record},
    spec::{CachePolicy, Settings},
    workload::{CacheTraffic, IdealReuse, Round, ideal_reuse},
};

/// The ideal reuse of each measured request of one round. It is worked out before the round's clock starts.
#[derive(Default)]
pub(super) struct IdealTokens {
    /// The line in the population of the first measured request.
    first_line: usize,
    /// A turn with earlier replies in it has none.
    by_line: Vec<Option<u32>>,
}

/// Returns whether the prompts show what a cache would hold. A batch is many prompts, and where a server puts images
/// decides what follows them in a prefix.
pub(super) fn is_ideal_reuse_known(workload: &Workload, spec: &Settings) -> bool {
    spec.batch_shape().is_none() && workload.images.is_none()
}

/// Returns an item for each measured request of a round, in the order of the population.
pub(super) fn round_reuse(workload: &Workload, spec: &Settings, policy: CachePolicy, round: &Round) -> Vec<IdealReuse> {
    let entries = &workload.population.entries;
    let is_warmup_cleared = matches!(policy, CachePolicy::Cold | CachePolicy::Primed);
    let models = spec.target.endpoint().and_then(|endpoint| endpoint.model.as_ref());
    ideal_reuse(&CacheTraffic {
        entries,
        warmup: if is_warmup_cleared { 0..0 } else { round.warmup.clone() },
        primers: workload.primers(round).iter().map(|primer| &primer.request).collect(),
        measured: round.measured.clone(),
        model_of: &|index| {
            entries[index].details.model.as_deref().or_else(|| Some(models?.name_for_line(spec.seed, index)))
        },
    })
}

impl IdealTokens {
    pub fn new(workload: &Workload, spec: &Settings, policy: CachePolicy, round: &Round) -> Self {
        if !is_ideal_reuse_known(workload, spec) {
            return Self::default();
        }
        let first_line = workload.first_line(round.measured.start);
        let cached_tokens = |reuse: &IdealReuse| {
            (!reuse.assumes_full_replies).then(|| reuse.cached_tokens.try_into().unwrap_or(u32::MAX))
        };
        Self { first_line, by_line: round_reuse(workload, spec, policy, round).iter().map(cached_tokens).collect() }
    }

    /// Completes a record. A turn with earlier replies in it keeps the figure that its session took from them.
    pub fn fill(&self, record: &mut Record) {
        let reuse = (record.entry as usize).checked_sub(self.first_line).and_then(|index| self.by_line.get(index));
        match reuse.filter(|_| record.phase == Phase::Measured && !record.requested.media) {
            Some(None) => {}
            Some(Some(tokens)) => record.ideal_cached_tokens = Some((*tokens).into()),
            None => record.ideal_cached_tokens = None,
        }
    }
}
