//! Runs one repeat of one case of one variant: the cache's clearing, the warm-up, the primer, and the measured requests.

use std::{ops::Range, time::Duration};

use super::{
    cache::Keeper,
    lane::{Batch, Lane},
    prepare::Workload,
    recorder::{Part, Recorder},
    shard::{self, Timetable},
};
use crate::{
    analysis::{Account, CasePlan, Doubt, Scope, label},
    drive::{self, Extent, Label, Share, Watch},
    error::Result,
    interrupt::Interrupt,
    progress::{Progress, Unit},
    record::Phase,
    spec::{CachePolicy, Pace},
    target::Clearing,
    workload::{self, Entry, Round},
};

/// A shard that starts later than this no longer overlaps with the others as it should.
const LATE: Duration = Duration::from_millis(100);

pub(super) struct Measurement<'a, 'run> {
    pub workload: &'run Workload,
    pub seed: u64,
    pub progress: &'run dyn Progress,
    pub interrupt: &'run Interrupt,
    pub recorder: &'a mut Recorder<'run>,
    pub timetable: Option<&'a mut Timetable>,
    pub lane: &'a dyn Lane,
    pub keeper: &'a mut Keeper,
    pub plan: &'a mut CasePlan,
    pub account: &'a mut Account,
    pub watch: &'a mut Watch,
}

impl Measurement<'_, '_> {
    pub fn run(mut self, round: &Round) -> Result<()> {
        let label = |phase| Label { repeat: round.repeat, phase };
        let is_primed = self.keeper.policy == CachePolicy::Primed;
        if let Some(timetable) = self.timetable.as_mut().filter(|_| is_primed && round.warmup.is_empty()) {
            timetable.leave_gap();
        }
        let (mut clearing, mut doubt) = self.clear();
        if !round.warmup.is_empty() {
            self.phase(round.warmup.clone(), label(Phase::Warmup), &clearing)?;
            if self.keeper.is_strict() && !self.interrupt.is_requested() {
                (clearing, doubt) = self.clear();
            }
        }
        self.plan.doubt(doubt);
        let measured = &self.workload.population.entries[round.measured.clone()];
        if is_primed
            && self.share().index == 0
            && let Some((index, primer)) = workload::primer(measured, &self.workload.tokenizer)?
        {
            let entries = [(round.measured.start + index, &primer)];
            self.send(Batch::new(label(Phase::Primer), Pace::Closed { concurrency: 1 }, &entries, &clearing))?;
        }
        if self.phase(round.measured.clone(), label(Phase::Measured), &clearing)? && self.plan.load.requests.is_none() {
            let reason = format!(
                "its {} entries ran out before `load.duration` had passed; set `load.requests` to the most that it may need, or if the source has no more, shorten the duration",
                measured.len()
            );
            self.plan.doubt(Some(Doubt { scope: Scope::All, reason }));
        }
        self.plan.client = self.lane.client_load(self.watch);
        Ok(())
    }

    fn share(&self) -> Share {
        self.timetable.as_ref().map_or(Share::WHOLE, |timetable| timetable.share)
    }

    fn clear(&mut self) -> (Clearing, Option<Doubt>) {
        let timetable = self.timetable.as_deref();
        if let Some(middle) = timetable.filter(|_| self.share().index == 0).and_then(Timetable::interval) {
            self.interrupt.sleep_until(middle);
        }
        self.keeper.clear(self.lane, timetable.map(Timetable::salt))
    }

    /// Sends this machine's share of some lines of the population. True if they ran out before the duration did.
    fn phase(&mut self, lines: Range<usize>, label: Label, clearing: &Clearing) -> Result<bool> {
        let (all, load, share) = (&self.workload.population.entries, self.plan.load, self.share());
        let (pace, own) = shard::split(share, load.pace, lines.clone());
        let entries: Vec<(usize, &Entry)> = own.map(|line| (line, &all[line])).collect();
        let duration = load.duration_s.filter(|_| label.phase == Phase::Measured).map(Duration::from_secs_f64);
        let timestamps = all[lines.clone()].iter().filter_map(Entry::milliseconds).collect();
        let extent = Extent { entries: lines.len(), duration, timestamps };
        let (mut start, mut is_short) = (None, None);
        if let Some(timetable) = &mut self.timetable {
            let schedule = drive::schedule(load.pace, self.seed, label, &extent);
            let last = schedule.map(|schedule| schedule.take(lines.len()).last().map_or(Duration::ZERO, |(at, _)| at));
            // One shard's share of a schedule cannot tell whether the whole was long enough.
            is_short = last.zip(duration).map(|(last, duration)| last < duration);
            start = Some(timetable.book(last.into_iter().chain(duration).min().unwrap_or(timetable.gap)));
        }
        let batch = Batch { extent, share, start, ..Batch::new(label, pace, &entries, clearing) };
        let ran_out = self.send(batch)?;
        Ok(is_short.unwrap_or(ran_out))
    }

    fn send(&mut self, batch: Batch) -> Result<bool> {
        if self.interrupt.is_requested() {
            return Ok(false);
        }
        let Self { plan, account, recorder, progress, .. } = self;
        let (Label { repeat, phase }, repeats, shard) = (batch.label, plan.load.repeats, batch.share.index);
        let part = Part { case: &plan.name, variant: plan.variant.as_deref(), entries: batch.entries };
        let title = format!(
            "{}{}{}",
            label(part.case, part.variant),
            match phase {
                Phase::Warmup => " warm-up",
                Phase::Primer => " primer",
                Phase::Measured => "",
            },
            if repeats > 1 { format!(", repeat {} of {repeats}", repeat + 1) } else { String::new() }
        );
        let total =
            (batch.extent.duration.is_none() || plan.load.requests.is_some()).then_some(part.entries.len() as u64);
        let batch = Batch { watch: Some(&mut *self.watch).filter(|_| phase == Phase::Measured), ..batch };
        let mut consumer =
            |traces| recorder.drain(traces, &part, account, &*progress.start(&title, total, Unit::Items));
        let sent = self.lane.send(batch, &mut consumer)?;
        if sent.late > LATE {
            let reason = format!(
                "shard {shard} started {title} {:.1} s late, so the shards' loads did not overlap as planned; give a later `--start-at` or a longer `--shard-gap`",
                sent.late.as_secs_f64()
            );
            match phase {
                Phase::Measured => plan.doubt(Some(Doubt { scope: Scope::All, reason })),
                _ => progress.warning(&reason),
            }
        }
        Ok(sent.ran_out)
    }
}
