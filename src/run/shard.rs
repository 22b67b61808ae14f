//! Splits a run's load among several machines, and refuses the runs that cannot be split.

use std::{ops::Range, time::Duration};

use super::schedule;
use crate::{
    analysis::ShardSummary,
    drive::ShardShare,
    error::{Error, Result},
    spec::{Pace, Spec, TargetSpec},
};

const DEFAULT_GAP: Duration = Duration::from_secs(5);
const MAX_GAP: Duration = Duration::from_secs(86_400);

/// One of several machines that send one run's load together. They must agree on all but `index`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shard {
    /// The number of this machine, from 0.
    pub index: u32,
    /// The number of machines.
    pub count: u32,
    /// The time between two phases, for the replies in flight and for resetting the cache.
    pub gap: Duration,
}

impl Shard {
    /// Returns shard `index` of `count`, with a gap of five seconds.
    pub fn new(index: u32, count: u32) -> Self {
        Self { index, count, gap: DEFAULT_GAP }
    }

    pub(super) fn share(&self) -> ShardShare {
        ShardShare { index: self.index as usize, count: self.count as usize }
    }

    pub(super) fn summary(&self) -> ShardSummary {
        ShardSummary { index: Some(self.index), count: self.count, gap_s: self.gap.as_secs_f64() }
    }

    /// Refuses a spec that cannot be split among these shards.
    pub(super) fn check(&self, spec: &Spec) -> Result<()> {
        let refuse = |cause: &str, fix: &str| Err(Error::input(format!("--shard: {cause}")).fix(fix));
        let count = self.count;
        if self.index >= count {
            return refuse(&format!("there is no shard {} of {count}", self.index), "number the shards from 0");
        }
        if self.gap > MAX_GAP {
            return refuse("the gap is over a day", "lower `--shard-gap`");
        }
        if spec.launches_servers() {
            let fix = "start the server yourself, and give its address with `--url`";
            return refuse("each shard would launch a server of its own", fix);
        }
        for variant in &spec.variants {
            if variant.settings.target.is_profiled() {
                return refuse("each shard would start and stop the server's one profiler", "remove `target.profile`");
            }
            match variant.settings.target {
                TargetSpec::Embedded(_) => {
                    let fix = "host it with `inferlab serve`, and use `kind: openai`";
                    return refuse("each shard would measure an embedded engine of its own", fix);
                }
                TargetSpec::TgiGrpc(_) => {
                    return refuse("a `tgi_grpc` target has room for one router", "run without `--shard`");
                }
                TargetSpec::Openai(_) | TargetSpec::Anthropic(_) | TargetSpec::Tgi(_) => {}
            }
        }
        let load = &spec.settings().load;
        if load.repeat_range().is_some() {
            return refuse(
                "adaptive repeats need all the records of a load to decide",
                "give `load.repeats` one number",
            );
        }
        if schedule::for_spec(spec).is_adaptive() {
            return match load.search {
                Some(_) => refuse("a search needs all the records of a load to choose the next", "list the loads"),
                None => refuse("`load.stop_when_saturated` needs all the records of a load to decide", "remove it"),
            };
        }

        let cases = load.cases();
        let mut concurrencies = cases.iter().filter_map(|case| case.pace.max_in_flight());
        if let Some(concurrency) = concurrencies.find(|&concurrency| concurrency < count) {
            let cause = format!("a concurrency of {concurrency} cannot be split among {count} shards");
            return refuse(&cause, "use fewer shards, or a higher concurrency");
        }
        let rounds = cases.len() * load.max_repeats() as usize * spec.variants.len();
        if rounds > 1 && !cases[0].pace.is_open_loop() && load.duration.is_none() {
            let cause =
                "without `load.duration`, no shard can know when the others' closed loops end, and the next begins";
            return refuse(cause, "set `load.duration`, or run one case and one repeat at a time");
        }
        Ok(())
    }
}

/// Returns the pace with this shard's part of the concurrency. The rate stays that of all shards, because each shard
/// picks its own arrivals out of the whole schedule.
pub(super) fn own_pace(share: ShardShare, pace: Pace) -> Pace {
    let own_part = |total: u32| (total as usize).saturating_sub(share.index).div_ceil(share.count) as u32;
    match pace {
        Pace::Closed { concurrency } => Pace::Closed { concurrency: own_part(concurrency) },
        Pace::Open { rate, arrival, max_concurrency } => {
            Pace::Open { rate, arrival, max_concurrency: max_concurrency.map(own_part) }
        }
        Pace::Trace { trace, max_concurrency } => Pace::Trace { trace, max_concurrency: max_concurrency.map(own_part) },
        Pace::Ramp { ramp, arrival, max_concurrency } => {
            Pace::Ramp { ramp, arrival, max_concurrency: max_concurrency.map(own_part) }
        }
    }
}

/// Returns those of a phase's lines that this shard sends.
///
/// A closed loop assigns entries to its streams in turn, and streams to the shards in turn, so a shard with one more
/// stream has more entries. An open loop assigns entries to the shards in turn.
pub(super) fn own_lines(share: ShardShare, pace: Pace, lines: Range<usize>) -> impl Iterator<Item = usize> {
    let streams = match pace {
        Pace::Closed { concurrency } => concurrency as usize,
        Pace::Open { .. } | Pace::Trace { .. } | Pace::Ramp { .. } => usize::MAX,
    };
    let first_line = lines.start;
    lines.filter(move |line| {
        let stream = (line - first_line) % streams;
        stream % share.count == share.index
    })
}
