//! Which share of the load this machine sends, and the timetable that keeps it in step with the others.

use std::{
    ops::Range,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use crate::{
    analysis::ShardSummary,
    drive::ShardShare,
    error::{Error, Result},
    spec::{Pace, Spec, TargetSpec},
};

/// Later than this, a start is more likely a slip, such as milliseconds for seconds.
const FURTHEST_START: Duration = Duration::from_secs(7 * 86_400);

/// One of several machines that send one run's load together. They must agree on all but `index`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shard {
    /// Which one, from 0.
    pub index: u32,
    /// How many there are.
    pub count: u32,
    /// The time between two phases, for the replies in flight and for resetting the cache.
    pub gap: Duration,
}

impl Shard {
    /// Shard `index` of `count`, with a gap of five seconds.
    pub fn new(index: u32, count: u32) -> Self {
        Self { index, count, gap: Duration::from_secs(5) }
    }

    pub(super) fn summary(&self) -> ShardSummary {
        ShardSummary { index: Some(self.index), count: self.count, gap_s: self.gap.as_secs_f64() }
    }

    /// Refuses what cannot be split.
    pub(super) fn check(&self, spec: &Spec) -> Result<()> {
        let refuse = |cause: String, fix: &str| Err(Error::input(format!("--shard: {cause}")).fix(fix));
        let (load, count) = (&spec.settings().load, self.count);
        if self.index >= count {
            return refuse(format!("there is no shard {} of {count}", self.index), "number the shards from 0");
        }
        if self.gap > Duration::from_secs(86_400) {
            return refuse("the gap is over a day".into(), "lower `--shard-gap`");
        }
        for variant in &spec.variants {
            match variant.spec.target {
                TargetSpec::Embedded(_) => {
                    let fix = "host it with `inferlab serve`, and use `kind: openai`";
                    return refuse("each shard would measure an embedded engine of its own".into(), fix);
                }
                TargetSpec::TgiGrpc(_) => {
                    return refuse("a `tgi_grpc` target has room for one router".into(), "run without `--shard`");
                }
                TargetSpec::Openai(_) | TargetSpec::Tgi(_) => {}
            }
        }
        if load.search.is_some() {
            return refuse(
                "a search needs all the records of a rate to choose the next".into(),
                "list rates in `load.rate`",
            );
        }
        let cases = load.cases();
        if let Some(most) = cases.iter().filter_map(|case| case.pace.most_in_flight()).find(|&most| most < count) {
            return refuse(
                format!("a concurrency of {most} cannot be split among {count} shards"),
                "use fewer shards, or a higher concurrency",
            );
        }
        let rounds = cases.len() * load.repeats() as usize * spec.variants.len();
        if rounds > 1 && !cases[0].pace.is_open() && load.duration.is_none() {
            let cause =
                "without `load.duration`, no shard can know when the others' closed loops end, and the next begins";
            return refuse(cause.into(), "set `load.duration`, or run one case and one repeat at a time");
        }
        Ok(())
    }
}

/// The instant of a time of day.
pub(super) fn instant_of(time: SystemTime) -> Result<Instant> {
    let (now, ahead) = (Instant::now(), time.duration_since(SystemTime::now()));
    match ahead {
        Ok(ahead) => Some(now + ahead.min(FURTHEST_START)).filter(|_| ahead <= FURTHEST_START),
        Err(past) => now.checked_sub(past.duration()),
    }
    .ok_or_else(|| {
        Error::input("`--start-at` is too far from now").fix("give a time within a week, in Unix seconds or RFC 3339")
    })
}

/// The times at which the phases start. Every shard works out the same ones, so none needs to hear from another.
pub(super) struct Timetable {
    pub share: ShardShare,
    pub gap: Duration,
    origin: Instant,
    /// The next phase's start.
    next: Duration,
    /// What sets this run's salts apart from another's.
    run: String,
}

impl Timetable {
    pub fn new(shard: &Shard, origin: Instant, run: String) -> Self {
        let share = ShardShare { index: shard.index as usize, count: shard.count as usize };
        Self { share, gap: shard.gap, origin, next: Duration::ZERO, run }
    }

    /// The start of the next phase, which sends for `length`.
    pub fn book(&mut self, length: Duration) -> Instant {
        let start = self.origin + self.next;
        self.next += length + self.gap;
        start
    }

    /// Makes room for something to be done after the start and before the first phase.
    pub fn leave_gap(&mut self) {
        self.next = self.next.max(self.gap);
    }

    /// The middle of the gap before the next phase, if there is such a gap.
    pub fn interval(&self) -> Option<Instant> {
        (!self.next.is_zero()).then(|| self.origin + self.next.saturating_sub(self.gap / 2))
    }

    /// One that all shards use for the next phase, so that they share prefixes as one client would.
    pub fn salt(&self) -> String {
        crate::digest::of_bytes(format!("{} {:?}", self.run, self.next).as_bytes())[..16].into()
    }
}

/// This machine's part of a load, and the lines among `entries` that it sends.
pub(super) fn split(share: ShardShare, pace: Pace, entries: Range<usize>) -> (Pace, impl Iterator<Item = usize>) {
    let own = |all: u32| (all as usize).saturating_sub(share.index).div_ceil(share.count) as u32;
    let (pace, streams) = match pace {
        Pace::Closed { concurrency } => (Pace::Closed { concurrency: own(concurrency) }, concurrency as usize),
        Pace::Open { rate, arrival, max_concurrency } => {
            (Pace::Open { rate, arrival, max_concurrency: max_concurrency.map(own) }, usize::MAX)
        }
        Pace::Trace { trace, max_concurrency } => {
            (Pace::Trace { trace, max_concurrency: max_concurrency.map(own) }, usize::MAX)
        }
    };
    // Entries are dealt to the streams and streams to the shards, so a shard with a stream more has more entries.
    let first = entries.start;
    (pace, entries.filter(move |line| (line - first) % streams % share.count == share.index))
}
