//! Works out what the dry run says of a workload: its shape, and each case's ideal cache ratio and arrivals.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{
    arrival_rate::ArrivalRate,
    ideal_tokens::{is_ideal_reuse_known, round_reuse},
    workload::Workload,
    workload_shape::{ShapeBuilder, WorkloadShape},
};
use crate::{
    drive::{PhaseId, PhaseLimits, arrival_schedule},
    metric::ratio,
    record::Phase,
    spec::{CachePolicy, Case, Pace, Settings},
    workload::{Entry, IdealReuse, Round},
};

/// The first repeat of a run.
pub(super) struct Preview {
    pub shape: WorkloadShape,
    /// There is one for each case of the spec's load.
    pub cases: Vec<CasePreview>,
}

#[derive(Serialize)]
pub(super) struct CasePreview {
    /// The share of the prompt tokens that an unbounded prefix cache would hold, if all the entries are sent.
    pub ideal_cached_ratio: Option<f64>,
    /// Only a trace has this.
    pub arrivals: Option<ArrivalRate>,
}

/// The measured entries of a round, with an item of `reuse` for each of their requests.
struct MeasuredEntries<'a> {
    entries: &'a [Entry],
    reuse: Vec<IdealReuse>,
}

impl Preview {
    pub fn new(workload: &Workload, spec: &Settings) -> Self {
        // A target that has not been asked is taken to allow the reset that the default policy tries.
        let policy = spec.cache.unwrap_or(CachePolicy::Cold);
        let mut cases = Vec::new();
        // Cases that share a slice send the first so many of its entries, so the longest stands for them all.
        let mut longest_by_slice: BTreeMap<usize, MeasuredEntries> = BTreeMap::new();
        for (case, round) in spec.load.cases().iter().zip(&workload.population.rounds) {
            let entries = &workload.population.entries[round.measured.clone()];
            let reuse = round_reuse(workload, spec, policy, round);
            let ideal_cached_ratio = cached_ratio(&reuse).filter(|_| is_ideal_reuse_known(workload, spec));
            cases.push(CasePreview { ideal_cached_ratio, arrivals: trace_arrivals(spec, case, round, entries) });
            if longest_by_slice.get(&round.slice).is_none_or(|longest| longest.entries.len() < entries.len()) {
                longest_by_slice.insert(round.slice, MeasuredEntries { entries, reuse });
            }
        }

        let mut shape = ShapeBuilder::default();
        for MeasuredEntries { entries, reuse } in longest_by_slice.into_values() {
            shape.add(entries, &reuse);
        }
        Self { shape: shape.finish(), cases }
    }
}

fn cached_ratio(requests: &[IdealReuse]) -> Option<f64> {
    let cached_tokens: u64 = requests.iter().map(|request| request.cached_tokens).sum();
    let prompt_tokens: u64 = requests.iter().map(|request| request.prompt_tokens).sum();
    ratio(cached_tokens as f64, prompt_tokens as f64)
}

/// Returns the arrivals of a case that follows a trace, from the schedule that the run itself would use.
fn trace_arrivals(spec: &Settings, case: &Case, round: &Round, entries: &[Entry]) -> Option<ArrivalRate> {
    let Pace::Trace { .. } = case.pace else { return None };
    let limits = PhaseLimits {
        entries: entries.len(),
        duration: case.duration.map(|duration| duration.0),
        timestamps_ms: entries.iter().filter_map(Entry::timestamp_ms).collect(),
    };
    let id = PhaseId { repeat: round.repeat, phase: Phase::Measured };
    let offsets = arrival_schedule(case.pace, spec.seed, id, &limits)?.map(|arrival| arrival.offset);
    let due: Vec<Duration> = offsets.take_while(|&offset| limits.duration.is_none_or(|end| offset < end)).collect();
    ArrivalRate::new(&due)
}
