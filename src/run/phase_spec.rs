//! Says which entries this machine sends in one phase, and when.

use tokio::time::Instant;

use crate::{
    drive::{PhaseId, PhaseLimits, ShardShare},
    spec::Pace,
    target::CacheResetOutcome,
    workload::Entry,
};

#[derive(Clone, Copy)]
pub(super) struct NumberedEntry<'a> {
    /// The entry's index in the population.
    pub index: usize,
    /// The number by which replicas take turns. While they are idle, it decides the replica under any routing.
    pub routing_position: usize,
    pub entry: &'a Entry,
}

/// Says what this machine sends in one phase of one case, and when.
pub(super) struct PhaseSpec<'a> {
    pub id: PhaseId,
    pub pace: Pace,
    pub limits: PhaseLimits,
    pub share: ShardShare,
    pub entry_count: usize,
    /// Returns this machine's entry at an index below `entry_count`.
    pub entry_at: Box<dyn Fn(usize) -> NumberedEntry<'a> + Sync + 'a>,
    /// The outcome of the latest cache reset, which may add fields to the requests.
    pub cache_reset: &'a CacheResetOutcome,
    /// The salt that makes generated prompts new to the server, if they need one.
    pub prompt_salt: Option<u64>,
    /// The start that a shard's timetable sets. Without one, the phase starts as soon as it is ready.
    pub start_at: Option<Instant>,
    /// Whether the replies to measured requests are saved.
    pub saves_outputs: bool,
}

impl<'a> PhaseSpec<'a> {
    /// Returns a phase in which this machine alone sends one entry.
    pub fn single(id: PhaseId, entry: NumberedEntry<'a>, cache_reset: &'a CacheResetOutcome) -> Self {
        Self {
            id,
            pace: Pace::Closed { concurrency: 1 },
            limits: PhaseLimits { entries: 1, ..PhaseLimits::default() },
            share: ShardShare::WHOLE,
            entry_count: 1,
            entry_at: Box::new(move |_| entry),
            cache_reset,
            prompt_salt: None,
            start_at: None,
            saves_outputs: false,
        }
    }
}
