//! Runs one repeat of one case of one variant: the cache's clearing, the warm-up, the primer, and the measured requests.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use super::{
    cache::CacheController,
    lane::{BlockingTarget, PhaseSpec, Salting},
    prepare::Workload,
    recorder::{RecordLabels, Recorder},
    shard::{self, Timetable},
};
use crate::{
    analysis::{CasePlan, CaseStats, IssueScope, ValidityIssue, label},
    drive::{self, ClientLagMonitor, PhaseId, PhaseLimits, ShardShare},
    error::Result,
    interrupt::Interrupt,
    progress::{Progress, Unit},
    random::RandomStream,
    record::Phase,
    spec::{CachePolicy, Pace, RequestSettings, Settings},
    target::CacheResetOutcome,
    workload::{self, Entry, Round},
};

/// A shard that starts later than this no longer overlaps with the others as it should.
const LATE: Duration = Duration::from_millis(100);
/// An embedded engine that lost more than this share of its processor time was not measured fairly.
const MOST_CONTENTION: f64 = 0.1;
/// How long a server gets to work off its backlog after a search's step.
const LONGEST_DRAIN: Duration = Duration::from_secs(120);
/// A server that fails this many probes, this far apart, is not merely busy.
const MOST_REFUSED_PROBES: u32 = 6;
const PROBE_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Measurement<'a, 'run> {
    pub workload: &'run Workload,
    pub spec: &'run Settings,
    /// The variant's `request`.
    pub settings: &'a RequestSettings,
    pub progress: &'run dyn Progress,
    pub interrupt: &'run Interrupt,
    pub recorder: &'a mut Recorder<'run>,
    pub timetable: Option<&'a mut Timetable>,
    pub lane: &'a dyn BlockingTarget,
    pub keeper: &'a mut CacheController,
    pub plan: &'a mut CasePlan,
    pub account: &'a mut CaseStats,
    pub watch: &'a mut ClientLagMonitor,
}

impl Measurement<'_, '_> {
    pub fn run(mut self, round: &Round) -> Result<()> {
        let label = |phase| PhaseId { repeat: round.repeat, phase };
        let is_primed = self.keeper.policy == CachePolicy::Primed;
        if let Some(timetable) = self.timetable.as_mut().filter(|_| is_primed && round.warmup.is_empty()) {
            timetable.leave_gap();
        }
        let (mut clearing, mut doubt) = self.clear();
        let mut salt = self.salt(round, &clearing, 0);
        if !round.warmup.is_empty() {
            self.phase(round.warmup.clone(), label(Phase::Warmup), &clearing, salt)?;
            if self.keeper.is_strict() && !self.interrupt.is_requested() {
                (clearing, doubt) = self.clear();
                salt = self.salt(round, &clearing, 1);
            }
        }
        self.plan.doubt(doubt);
        let measured = &self.workload.population.entries[round.measured.clone()];
        if is_primed
            && self.share().index == 0
            && let Some((index, primer)) = workload::primer(measured, &self.workload.tokenizer)?
        {
            let entries = [(round.measured.start + index, &primer)];
            self.send(PhaseSpec::new(label(Phase::Primer), Pace::Closed { concurrency: 1 }, &entries, &clearing))?;
        }
        let failed_before = self.account.pooled.failed();
        let ran_out = self.phase(round.measured.clone(), label(Phase::Measured), &clearing, salt)?;
        if ran_out && self.plan.load.requests.is_none() {
            let reason = format!(
                "its {} entries ran out before `load.duration` had passed; set `load.requests` to the most that it may need, or if the source has no more, shorten the duration",
                measured.len()
            );
            self.plan.doubt(Some(ValidityIssue { scope: IssueScope::Load, reason }));
        }
        self.plan.client = self.lane.client_load(self.watch);
        self.check_contention();
        if self.spec.load.search.is_some() && self.account.pooled.failed() > failed_before {
            self.wait_until_drained(round, &clearing)?;
        }
        Ok(())
    }

    /// The salt of the prompts that follow a round's first or second clearing, if they need one.
    fn salt(&self, round: &Round, clearing: &CacheResetOutcome, clearings_before: u64) -> Option<u64> {
        let place = [round.case as u64, round.repeat.into(), clearings_before];
        self.keeper.salts_after(clearing).then(|| RandomStream::new(self.keeper.salt, "round", &place).next_u64())
    }

    /// The doubt covers the repeats so far, so it replaces an earlier one.
    fn check_contention(&mut self) {
        if let Some(share) = self.watch.contention.lost_share().filter(|&share| share > MOST_CONTENTION) {
            self.plan.doubts.retain(|doubt| doubt.scope != IssueScope::Machine);
            let reason = format!(
                "other processes took {:.0}% of the engine's processor time, so it looks slower than it is; run again on a quiet machine",
                100.0 * share
            );
            self.plan.doubt(Some(ValidityIssue { scope: IssueScope::Machine, reason }));
        }
    }

    /// A server may still be working on requests that the client gave up on, which would spoil the next step.
    ///
    /// This sends one request at a time until their latency stops falling.
    fn wait_until_drained(&mut self, round: &Round, clearing: &CacheResetOutcome) -> Result<()> {
        let entries = [(round.measured.start, &self.workload.population.entries[round.measured.start])];
        let label = PhaseId { repeat: round.repeat, phase: Phase::Probe };
        let deadline = Instant::now() + LONGEST_DRAIN;
        let mut previous_latency = None;
        let mut refusals = 0;
        while Instant::now() < deadline && refusals < MOST_REFUSED_PROBES && !self.interrupt.is_requested() {
            self.send(PhaseSpec::new(label, Pace::Closed { concurrency: 1 }, &entries, clearing))?;
            match self.account.anomalies.last_probe.take() {
                Some(Ok(latency)) if previous_latency.is_some_and(|previous| 5 * latency >= 4 * previous) => {
                    return Ok(());
                }
                Some(Ok(latency)) => previous_latency = Some(latency),
                Some(Err(failure)) => {
                    // A server that is busy, or whose quota is used up, recovers by itself.
                    refusals += u32::from(!failure.is_timeout() && !failure.has_status(429));
                    previous_latency = None;
                    self.interrupt.sleep_until(Instant::now() + PROBE_PAUSE);
                }
                None => {}
            }
        }
        if !self.interrupt.is_requested() {
            let reason = "the server did not recover after this step; read its log".into();
            self.plan.doubt(Some(ValidityIssue { scope: IssueScope::ServerLost, reason }));
        }
        Ok(())
    }

    fn share(&self) -> ShardShare {
        self.timetable.as_ref().map_or(ShardShare::WHOLE, |timetable| timetable.share)
    }

    fn clear(&mut self) -> (CacheResetOutcome, Option<ValidityIssue>) {
        let timetable = self.timetable.as_deref();
        if let Some(middle) = timetable.filter(|_| self.share().index == 0).and_then(Timetable::interval) {
            self.interrupt.sleep_until(middle);
        }
        self.keeper.clear(self.lane, timetable.map(Timetable::salt))
    }

    /// Sends this machine's share of some lines of the population. True if they ran out before the duration did.
    fn phase(
        &mut self,
        lines: Range<usize>,
        label: PhaseId,
        clearing: &CacheResetOutcome,
        salt: Option<u64>,
    ) -> Result<bool> {
        let (all, load, share) = (&self.workload.population.entries, self.plan.load, self.share());
        let (pace, own) = shard::split(share, load.pace, lines.clone());
        let entries: Vec<(usize, &Entry)> = own.map(|line| (line, &all[line])).collect();
        let duration = load.duration_s.filter(|_| label.phase == Phase::Measured).map(Duration::from_secs_f64);
        let timestamps = all[lines.clone()].iter().filter_map(Entry::milliseconds).collect();
        let extent = PhaseLimits { entries: lines.len(), duration, timestamps };
        let (mut start, mut is_short) = (None, None);
        if let Some(timetable) = &mut self.timetable {
            let schedule = drive::schedule(load.pace, self.spec.seed, label, &extent);
            let last = schedule.map(|schedule| schedule.take(lines.len()).last().map_or(Duration::ZERO, |(at, _)| at));
            // One shard's share of a schedule cannot tell whether the whole was long enough.
            is_short = last.zip(duration).map(|(last, duration)| last < duration);
            start = Some(timetable.book(last.into_iter().chain(duration).min().unwrap_or(timetable.gap)));
        }
        let (workload, spec) = (self.workload, self.spec);
        let salting =
            salt.map(|salt| move |entry: &Entry| workload.salter(spec)?.apply(entry, salt, &workload.tokenizer));
        let salt = salting.as_ref().map(|salting| salting as &Salting);
        let batch = PhaseSpec { extent, share, salt, start, ..PhaseSpec::new(label, pace, &entries, clearing) };
        let ran_out = self.send(batch)?;
        Ok(is_short.unwrap_or(ran_out))
    }

    fn send(&mut self, batch: PhaseSpec) -> Result<bool> {
        if self.interrupt.is_requested() {
            return Ok(false);
        }
        let Self { plan, account, recorder, progress, settings, .. } = self;
        let (PhaseId { repeat, phase }, repeats, shard) = (batch.label, plan.load.repeats, batch.share.index);
        let part =
            RecordLabels { case: &plan.name, variant: plan.variant.as_deref(), settings, entries: batch.entries };
        let title = format!(
            "{}{}{}",
            label(part.case, part.variant),
            match phase {
                Phase::Warmup => " warm-up",
                Phase::Primer => " primer",
                Phase::Probe => " probe",
                Phase::Measured => "",
            },
            if repeats > 1 { format!(", repeat {} of {repeats}", repeat + 1) } else { String::new() }
        );
        let total =
            (batch.extent.duration.is_none() || plan.load.requests.is_some()).then_some(part.entries.len() as u64);
        let batch = PhaseSpec { watch: Some(&mut *self.watch).filter(|_| phase == Phase::Measured), ..batch };
        let mut consumer =
            |traces| recorder.drain(traces, &part, account, &*progress.start(&title, total, Unit::Items));
        let sent = self.lane.send(batch, &mut consumer)?;
        if sent.late > LATE {
            let reason = format!(
                "shard {shard} started {title} {:.1} s late, so the shards' loads did not overlap as planned; give a later `--start-at` or a longer `--shard-gap`",
                sent.late.as_secs_f64()
            );
            match phase {
                Phase::Measured => plan.doubt(Some(ValidityIssue { scope: IssueScope::All, reason })),
                _ => progress.warning(&reason),
            }
        }
        Ok(sent.ran_out)
    }
}
