//! Sends one phase of one case, records its requests, and returns its [`PhaseOutcome`].

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use super::{
    blocking_target::BlockingTarget,
    cache_controller::CacheState,
    phase_outcome::PhaseOutcome,
    phase_progress::PhaseProgress,
    phase_spec::{NumberedEntry, PhaseSpec},
    recorder::Recorder,
    resolved_run::ResolvedRun,
    scraper::{PhaseScraper, ScrapePlan},
    shard::{own_lines, own_pace},
    timetable::Timetable,
};
use crate::{
    analysis::{CaseLoad, IssueScope, StatsOptions, ValidityIssue},
    case_key::CaseKey,
    drive::{PhaseEnd, PhaseId, PhaseLimits, RecordContext, ShardShare, arrival_schedule},
    error::Result,
    interrupt::Interrupt,
    progress::{Progress, Unit},
    record::Phase,
    spec::Settings,
    workload::Entry,
};

/// A shard that starts a phase later than this no longer overlaps with the others as planned.
const MAX_START_DELAY: Duration = Duration::from_millis(100);

/// The case whose phases are being sent, with its target.
#[derive(Clone, Copy)]
pub(super) struct ActiveCase<'a> {
    pub key: CaseKey<'a>,
    pub load: CaseLoad,
    pub stats_options: &'a StatsOptions,
    /// The settings of the case's variant.
    pub settings: &'a Settings,
    pub target: &'a dyn BlockingTarget,
}

impl ActiveCase<'_> {
    pub fn empty_outcome(&self) -> PhaseOutcome {
        PhaseOutcome::empty(self.load, self.stats_options.clone())
    }

    /// Returns the name of a phase in progress bars and messages, such as `c16 warm-up, repeat 2 of 3`.
    fn phase_title(&self, id: PhaseId) -> String {
        let suffix = match id.phase {
            Phase::Warmup => " warm-up",
            Phase::Primer => " primer",
            Phase::Probe => " probe",
            Phase::Measured => "",
        };
        let limit = if self.load.repeat_range.is_some() { "at most " } else { "" };
        match self.load.max_repeats() {
            1 => format!("{}{suffix}", self.key),
            repeats => format!("{}{suffix}, repeat {} of {limit}{repeats}", self.key, id.repeat + 1),
        }
    }
}

/// What all phases of a run share.
pub(super) struct PhaseRunner<'a> {
    pub run: &'a ResolvedRun,
    /// The moment from which the records' times are counted.
    pub origin: Instant,
    pub recorder: Recorder,
    /// Only a shard has a timetable.
    pub timetable: Option<Timetable>,
    pub interrupt: &'a Interrupt,
    pub progress: &'a dyn Progress,
}

impl PhaseRunner<'_> {
    pub fn share(&self) -> ShardShare {
        self.timetable.as_ref().map_or(ShardShare::WHOLE, |timetable| timetable.share)
    }

    /// Sends this machine's share of some lines of the population, under the case's load.
    pub fn run_load(
        &mut self,
        case: ActiveCase,
        id: PhaseId,
        lines: Range<usize>,
        cache: &CacheState,
    ) -> Result<PhaseOutcome> {
        let entries = &self.run.workload.population.entries;
        let share = self.share();
        let duration_s = if id.phase == Phase::Measured { case.load.duration_s } else { None };
        let limits = PhaseLimits {
            entries: lines.len(),
            duration: duration_s.map(Duration::from_secs_f64),
            timestamps_ms: entries[lines.clone()].iter().filter_map(Entry::timestamp_ms).collect(),
        };

        let mut start_at = None;
        let mut end_of_all_shards = None;
        if let Some(timetable) = &mut self.timetable {
            let schedule = arrival_schedule(case.load.pace, self.run.settings().seed, id, &limits);
            let last_arrival = schedule.and_then(|schedule| schedule.take(lines.len()).last());
            let last_offset = last_arrival.map(|arrival| arrival.offset);
            // One shard's share of a schedule cannot tell whether the whole schedule was long enough.
            if let Some((last_offset, duration)) = last_offset.zip(limits.duration) {
                end_of_all_shards =
                    Some(if last_offset < duration { PhaseEnd::OutOfEntries } else { PhaseEnd::Normal });
            }
            // Sessions go on sending after the last of them has started.
            let last_send = last_offset.filter(|_| !self.run.workload.has_sessions() || limits.duration.is_none());
            let sending_time = last_send.into_iter().chain(limits.duration).min();
            start_at = Some(timetable.reserve(sending_time.unwrap_or(timetable.gap)));
        }

        // A population has at most 16 million entries.
        let own_lines: Vec<u32> = own_lines(share, case.load.pace, lines.clone()).map(|line| line as u32).collect();
        let number_entry = |own_index: usize| {
            let line = own_lines[own_index] as usize;
            // The shards of an open loop send in one common order. Those of a closed loop have none.
            let routing_position =
                if case.load.pace.is_open_loop() { line - lines.start } else { own_index + share.index };
            NumberedEntry { index: line, routing_position, entry: &entries[line] }
        };
        let phase = PhaseSpec {
            id,
            pace: own_pace(share, case.load.pace),
            limits,
            share,
            entry_count: own_lines.len(),
            entry_at: Box::new(number_entry),
            cache_reset: &cache.reset,
            prompt_salt: cache.prompt_salt,
            start_at,
            saves_outputs: self.recorder.outputs.is_some(),
        };
        let (mut outcome, own_end) = self.send_and_scrape(case, &phase)?;

        // A case that sets `load.requests` means to stop at that number.
        if end_of_all_shards.unwrap_or(own_end) == PhaseEnd::OutOfEntries && case.load.requests.is_none() {
            let reason = format!(
                "its {} entries ran out before `load.duration` had passed; set `{}` to the most that it may need, or if the source has no more, shorten the duration",
                lines.len(),
                if self.run.workload.has_sessions() { "load.sessions" } else { "load.requests" }
            );
            outcome.validity_issues.push(ValidityIssue::new(IssueScope::Load, reason));
        }
        Ok(outcome)
    }

    /// Sends one entry from this machine, at once and without a salt.
    pub fn run_single(
        &mut self,
        case: ActiveCase,
        id: PhaseId,
        entry: NumberedEntry,
        cache: &CacheState,
    ) -> Result<PhaseOutcome> {
        let (outcome, _) = self.send(case, &PhaseSpec::single(id, entry, &cache.reset))?;
        Ok(outcome)
    }

    /// Sends a phase while the target's metrics are read, and stores their samples.
    fn send_and_scrape(&mut self, case: ActiveCase, phase: &PhaseSpec) -> Result<(PhaseOutcome, PhaseEnd)> {
        let plan = ScrapePlan {
            case: case.key,
            id: phase.id,
            origin: self.origin,
            timetable: self.timetable.as_ref(),
            start_at: phase.start_at,
        };
        let sources = if self.interrupt.is_requested() { Vec::new() } else { case.target.metrics_sources() };
        let scraper = PhaseScraper::start(sources, plan)?;
        let (mut outcome, end) = self.send(case, phase)?;
        let mut samples = match scraper {
            Some(scraper) if self.interrupt.is_requested() => scraper.abort(),
            Some(scraper) => scraper.finish(outcome.successful_requests),
            None => Vec::new(),
        };
        self.recorder.record_server_samples(&mut samples)?;
        outcome.stats.server_samples = samples;
        Ok((outcome, end))
    }

    fn send(&mut self, case: ActiveCase, phase: &PhaseSpec) -> Result<(PhaseOutcome, PhaseEnd)> {
        let mut outcome = case.empty_outcome();
        if self.interrupt.is_requested() {
            return Ok((outcome, PhaseEnd::Normal));
        }
        let workload = &self.run.workload;
        let shard = self.share().index as u32;
        let context = RecordContext { case: case.key, shard, origin: self.origin, tokenizer: &workload.tokenizer };
        let title = case.phase_title(phase.id);
        let is_count_known = phase.limits.duration.is_none() || case.load.requests.is_some();
        let request_count =
            (0..phase.entry_count).map(|index| (phase.entry_at)(index).entry.request_count() as u64).sum();
        let total = is_count_known.then_some(request_count);

        let report = case.target.send_phase(phase, workload, &mut |ended_requests| {
            let mut progress = PhaseProgress::new(self.progress.start(&title, total, Unit::Items));
            self.recorder.record_all(ended_requests, context, |record| {
                outcome.add_record(record);
                progress.add(record);
            })
        })?;
        outcome.client_lag = report.client_lag;
        outcome.contention = report.contention;

        if report.late_entries > 0 && phase.id.phase == Phase::Measured {
            let reason = format!(
                "the client could not prepare requests as fast as they were due, so {} of them were sent late; give it more cores, or split the load with `--shard`",
                report.late_entries
            );
            outcome.validity_issues.push(ValidityIssue::new(IssueScope::Load, reason));
        }
        if report.start_delay > MAX_START_DELAY {
            let reason = format!(
                "shard {shard} started {title} {:.1} s late, so the shards' loads did not overlap as planned; give a later `--start-at` or a longer `--shard-gap`",
                report.start_delay.as_secs_f64()
            );
            match phase.id.phase {
                Phase::Measured => outcome.validity_issues.push(ValidityIssue::new(IssueScope::All, reason)),
                _ => self.progress.warning(&reason),
            }
        }
        Ok((outcome, report.end))
    }
}
