//! Runs one round, which is one repeat of one case: the cache reset, the warm-up, the primer and the measured phase.

use std::{collections::HashSet, iter, ops::Range};

use super::{
    cache_controller::{CacheController, CacheState, ResetPoint},
    ideal_tokens::IdealTokens,
    phase_outcome::PhaseOutcome,
    phase_runner::{ActiveCase, PhaseRunner},
    phase_spec::NumberedEntry,
    profiling::with_profiler,
    recovery::wait_for_recovery,
    timetable::Timetable,
};
use crate::{
    drive::PhaseId,
    error::Result,
    record::Phase,
    spec::{CachePolicy, Settings},
    workload::Round,
};

/// Returns the merged outcome of the round's phases.
pub(super) fn run_round(
    phases: &mut PhaseRunner,
    case: ActiveCase,
    cache: &mut CacheController,
    round: &Round,
) -> Result<PhaseOutcome> {
    let run = phases.run;
    let id = |phase| PhaseId { repeat: round.repeat, phase };
    let is_primed = cache.plan.policy == CachePolicy::Primed;
    let has_warmup = !round.warmup.is_empty();
    let mut outcome = case.empty_outcome();
    phases.recorder.ideal_tokens = IdealTokens::new(&run.workload, case.settings, cache.plan.policy, round);

    if is_primed
        && !has_warmup
        && let Some(timetable) = &mut phases.timetable
    {
        timetable.leave_gap_before_first_phase();
    }
    let mut cache_state = reset_cache(phases, case, cache, round, ResetPoint::RoundStart);
    if has_warmup {
        outcome.merge(phases.run_load(case, id(Phase::Warmup), round.warmup.clone(), &cache_state)?);
        if cache.plan.requires_reset() && !phases.interrupt.is_requested() {
            cache_state = reset_cache(phases, case, cache, round, ResetPoint::AfterWarmup);
        }
    }
    outcome.validity_issues.extend(cache_state.issue.take());

    let primers = if is_primed && phases.share().index == 0 { run.workload.primers(round) } else { &[] };
    for primer in primers {
        let own_line = round.measured.start + primer.entry_index;
        for line in primer_lines(case.settings, own_line, round.measured.clone()) {
            for replica in 0..case.settings.target.replica_count() {
                let entry = NumberedEntry { index: line, routing_position: replica, entry: &primer.request };
                outcome.merge(phases.run_single(case, id(Phase::Primer), entry, &cache_state)?);
            }
        }
    }

    outcome.merge(with_profiler(phases, case, |phases| {
        phases.run_load(case, id(Phase::Measured), round.measured.clone(), &cache_state)
    })?);

    let is_search = run.settings().load.search.is_some();
    if is_search && outcome.stats.pooled.has_unfinished_requests() {
        outcome.merge(wait_for_recovery(phases, case, round, &cache_state)?);
    }
    Ok(outcome)
}

/// Returns the lines of the population as which the primer is sent. A line decides the model of a request, and each
/// model of a mix has a cache of its own, so there is one line for each model that the measured entries ask for.
fn primer_lines(spec: &Settings, own_line: usize, measured: Range<usize>) -> Vec<usize> {
    let Some(models) = spec.target.endpoint().and_then(|endpoint| endpoint.model.as_ref()) else {
        return vec![own_line];
    };
    let mut primed_models = HashSet::new();
    let lines = iter::once(own_line).chain(measured);
    lines.filter(|&line| primed_models.insert(models.name_for_line(spec.seed, line))).collect()
}

/// Resets the cache. In a sharded run, shard 0 does so in the middle of the gap between two phases.
fn reset_cache(
    phases: &PhaseRunner,
    case: ActiveCase,
    cache: &mut CacheController,
    round: &Round,
    point: ResetPoint,
) -> CacheState {
    let timetable = phases.timetable.as_ref();
    if phases.share().index == 0
        && let Some(middle) = timetable.and_then(Timetable::middle_of_gap)
    {
        phases.interrupt.sleep_until(middle);
    }
    cache.reset(case.target, round, point, timetable.map(Timetable::next_cache_salt))
}
