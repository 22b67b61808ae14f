//! Keeps the shards of a run in step. Every shard computes the same start times, so none needs to hear from another.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::{
    digest,
    drive::ShardShare,
    error::{Error, Result},
};

/// A start that is further ahead than this is probably a mistake, such as milliseconds in place of seconds.
const MAX_WAIT_FOR_START: Duration = Duration::from_secs(7 * 86_400);
const CACHE_SALT_HEX_DIGITS: usize = 16;

/// Converts the time of `--start-at` to the monotonic clock.
pub(super) fn to_instant(start_at: SystemTime) -> Result<Instant> {
    let now = Instant::now();
    let instant = match start_at.duration_since(SystemTime::now()) {
        Ok(wait) => (wait <= MAX_WAIT_FOR_START).then(|| now + wait),
        Err(past) => now.checked_sub(past.duration()),
    };
    instant.ok_or_else(|| {
        Error::input("`--start-at` is too far from now").fix("give a time within a week, in Unix seconds or RFC 3339")
    })
}

pub(super) struct Timetable {
    pub share: ShardShare,
    /// The time between the end of one phase's sending and the start of the next phase.
    pub gap: Duration,
    origin: Instant,
    /// The time from `origin` to the start of the next phase.
    next_start: Duration,
    /// A text that all shards of this run have, and no other run has.
    run_id: String,
}

impl Timetable {
    pub fn new(share: ShardShare, gap: Duration, origin: Instant, run_id: String) -> Self {
        Self { share, gap, origin, next_start: Duration::ZERO, run_id }
    }

    /// Reserves the time for the next phase, and returns its start.
    pub fn reserve(&mut self, sending_time: Duration) -> Instant {
        let start = self.origin + self.next_start;
        self.next_start += sending_time + self.gap;
        start
    }

    /// Delays the first phase by one gap, in which shard 0 can send the primer.
    pub fn leave_gap_before_first_phase(&mut self) {
        self.next_start = self.next_start.max(self.gap);
    }

    /// Returns the middle of the gap before the next phase, or `None` if no gap precedes it.
    pub fn middle_of_gap(&self) -> Option<Instant> {
        (!self.next_start.is_zero()).then(|| self.origin + self.next_start.saturating_sub(self.gap / 2))
    }

    /// Returns the `cache_salt` that all shards use for the next phase, so that they share prefixes as one client would.
    pub fn next_cache_salt(&self) -> String {
        let digest = digest::of_bytes(format!("{} {:?}", self.run_id, self.next_start).as_bytes());
        digest[..CACHE_SALT_HEX_DIGITS].into()
    }
}
