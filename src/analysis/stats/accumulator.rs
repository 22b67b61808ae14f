//! Accumulates measured requests, and computes every metric of the metric table from them.
//!
//! A request that `request.cancel` chose ends in time only if it is quick. So once any client has left, the
//! distributions and the shares come from the other requests alone, which the seed makes a fair sample.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    backlog::{self, Backlog},
    live_sessions::{Ending, SessionEvent, SkipCause},
    outcomes::Outcomes,
    repeat_timing::{EventTimes, RepeatTiming},
    samples::Samples,
    session_counts::SessionCounts,
    slo::{SloCounts, SloRules},
};
use crate::{
    analysis::format::{ErrorGroup, Figures, RequestCounts, SessionFigures},
    metric::{Distribution, Metrics, Series, Totals, Work, ratio},
    record::{Outcome, Record},
    request::FailureKind,
    spec::Pace,
};

/// If more than this share of the counted output tokens never arrived, the server's counts are not trusted.
const MAX_UNSEEN_SHARE: f64 = 0.05;

/// Says which requests an accumulator gets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// It gets every request of its repeats, so their timing describes the load.
    WholeCase,
    /// It gets only some of them. A case may have hundreds of groups, so each keeps no timing and packs its samples.
    Group,
}

/// What an accumulator can be told.
#[derive(Clone, Copy)]
pub(super) enum Observation {
    /// The record is of a request that was attempted.
    Request,
    /// The record is of a turn that was never sent.
    Skipped(SkipCause),
    /// The record is the first of the session that this happened to.
    Session(SessionEvent),
}

/// The running totals of some measured requests, such as a whole case, one of its repeats or one of its replicas.
pub(crate) struct MetricsAccumulator {
    pace: Pace,
    extent: Extent,
    all: Outcomes,
    /// The requests that `request.cancel` did not choose. It is `None` as long as those are all the requests.
    unchosen: Option<Outcomes>,
    /// The timing of each repeat, by its number. A group has none.
    pub repeats: BTreeMap<u32, RepeatTiming>,
    sessions: SessionCounts,
    pub errors: Vec<ErrorGroup>,
    pub reconnects: u64,
    peak_concurrency: Option<u32>,
    /// The prompt and output tokens that all requests asked for.
    requested_tokens: u64,
    /// The output tokens that the server counted and that no text or chunk explains.
    unseen_tokens: u64,
    /// The successful requests whose output nobody counted.
    pub uncounted_outputs: u64,
    /// The embedded engine's steps, each counted once for every request in it.
    engine_request_steps: u64,
    /// The inputs of the successful batches. It is `None` until a request is a batch.
    batch_inputs: Option<u64>,
}

impl MetricsAccumulator {
    pub(super) fn new(pace: Pace, slo: Option<SloRules>, extent: Extent) -> Self {
        let empty = match extent {
            Extent::WholeCase => Samples::default(),
            Extent::Group => Samples::packed(),
        };
        Self {
            pace,
            extent,
            all: Outcomes::new(pace, slo, &empty),
            unchosen: None,
            repeats: BTreeMap::new(),
            sessions: SessionCounts::default(),
            errors: Vec::new(),
            reconnects: 0,
            peak_concurrency: None,
            requested_tokens: 0,
            unseen_tokens: 0,
            uncounted_outputs: 0,
            engine_request_steps: 0,
            batch_inputs: None,
        }
    }

    pub(super) fn add(&mut self, record: &Record, observation: Observation) {
        match observation {
            Observation::Request => self.add_request(record),
            Observation::Skipped(cause) => {
                self.each_outcomes().for_each(|outcomes| outcomes.add_skipped(record, cause))
            }
            Observation::Session(event) => self.add_session_event(record, event),
        }
    }

    fn each_outcomes(&mut self) -> impl Iterator<Item = &mut Outcomes> {
        self.unchosen.iter_mut().chain([&mut self.all])
    }

    fn add_session_event(&mut self, first_record: &Record, event: SessionEvent) {
        self.sessions.add(event);
        if let SessionEvent::Ended { ending: Ending::Completed { busy_ns }, .. } = event {
            self.each_outcomes().for_each(|outcomes| outcomes.add_session_time(busy_ns));
        }
        // The timing has the end of a lone request from its own record.
        let is_lone_request = first_record.session_turns.is_none();
        let Some(timing) = self.repeats.get_mut(&first_record.repeat).filter(|_| !is_lone_request) else { return };
        match event {
            SessionEvent::Started => {}
            SessionEvent::Ended { at_ns, .. } => timing.add_session_end(at_ns),
            SessionEvent::CutOff { at_ns, .. } => timing.extend_to(at_ns),
        }
    }

    fn add_request(&mut self, record: &Record) {
        if record.abandon_after_ns.is_some() || record.outcome == Outcome::Abandoned {
            self.unchosen.get_or_insert_with(|| self.all.clone());
        } else if let Some(unchosen) = &mut self.unchosen {
            unchosen.add(record);
        }
        self.all.add(record);
        if self.extent == Extent::WholeCase {
            self.repeats.entry(record.repeat).or_default().add(record);
            self.peak_concurrency = self.peak_concurrency.max(Some(record.in_flight));
        }
        self.reconnects += u64::from(record.reconnected);
        let requested_tokens = record.requested.input_tokens.saturating_add(record.requested.output_tokens);
        self.requested_tokens = self.requested_tokens.saturating_add(requested_tokens);
        if let Some(batch) = record.requested.batch {
            *self.batch_inputs.get_or_insert(0) += if record.outcome == Outcome::Ok { batch.inputs.into() } else { 0 };
        }

        if let Some(error) = &record.error {
            let kind = if error.is_rate_limited() { FailureKind::RateLimited } else { error.kind };
            self.add_errors(ErrorGroup { kind, count: 1, message: error.message.clone() });
        } else if record.outcome != Outcome::Abandoned {
            self.add_success(record);
        }
    }

    fn add_success(&mut self, record: &Record) {
        self.uncounted_outputs += u64::from(record.has_uncounted_output());
        self.unseen_tokens = self.unseen_tokens.saturating_add(record.unseen_tokens.unwrap_or(0));
        if let Some(engine) = record.engine {
            self.engine_request_steps = self.engine_request_steps.saturating_add(engine.steps);
        }
    }

    /// Counts failures in the group of their kind, which keeps the message of its first failure.
    fn add_errors(&mut self, errors: ErrorGroup) {
        match self.errors.iter_mut().find(|group| group.kind == errors.kind) {
            Some(group) => group.count += errors.count,
            None => self.errors.push(errors),
        }
    }

    /// Adds the requests of later repeats. The result is the same as if they had been added one by one.
    pub(super) fn merge(&mut self, later: Self) {
        if self.unchosen.is_some() || later.unchosen.is_some() {
            let later_unchosen = later.unchosen.unwrap_or_else(|| later.all.clone());
            self.unchosen.get_or_insert_with(|| self.all.clone()).merge(later_unchosen);
        }
        self.all.merge(later.all);
        for (repeat, timing) in later.repeats {
            let replaced = self.repeats.insert(repeat, timing);
            assert!(replaced.is_none(), "a repeat has only one measured phase");
        }
        for errors in later.errors {
            self.add_errors(errors);
        }
        self.sessions.merge(later.sessions);
        self.reconnects += later.reconnects;
        self.peak_concurrency = self.peak_concurrency.max(later.peak_concurrency);
        self.requested_tokens = self.requested_tokens.saturating_add(later.requested_tokens);
        self.unseen_tokens = self.unseen_tokens.saturating_add(later.unseen_tokens);
        self.uncounted_outputs += later.uncounted_outputs;
        self.engine_request_steps = self.engine_request_steps.saturating_add(later.engine_request_steps);
        if let Some(inputs) = later.batch_inputs {
            *self.batch_inputs.get_or_insert(0) += inputs;
        }
    }

    /// Returns whether any request failed or was abandoned, so that the server may still be working on it.
    pub fn has_unfinished_requests(&self) -> bool {
        self.all.requests.ok < self.all.requests.attempted
    }

    /// Returns the requests that the distributions and the shares are taken from.
    fn sample(&self) -> &Outcomes {
        self.unchosen.as_ref().filter(|_| self.all.requests.abandoned > 0).unwrap_or(&self.all)
    }

    /// Returns how the sampled requests did against the SLO, if there is one.
    pub fn slo(&self) -> Option<&SloCounts> {
        self.sample().slo.as_ref()
    }

    /// Returns the samples of a series, those of timed-out requests included.
    pub fn samples(&self, series: Series) -> Option<Cow<'_, Samples>> {
        self.sample().samples(series)
    }

    /// Returns each series that has samples, with those samples.
    pub fn all_samples(&self) -> impl Iterator<Item = (Series, Cow<'_, Samples>)> {
        Series::ALL.iter().filter_map(|&series| Some((series, self.samples(series)?)))
    }

    /// Returns whether the server's output counts are so far above what it sent that no figure can rest on them.
    pub fn has_unseen_tokens(&self) -> bool {
        let output_tokens = self.all.series(Series::OutputTokens).completed_sum().unwrap_or(0.0);
        self.unseen_tokens as f64 > MAX_UNSEEN_SHARE * output_tokens
    }

    /// Returns the worst backlog that any repeat shows. Only an open loop at a fixed rate has one.
    pub fn backlog(&self) -> Option<Backlog> {
        let Pace::Open { rate, .. } = self.pace else { return None };
        let mean_output_tokens = match self.batch_inputs {
            Some(1..) => 0.0,
            _ => self.samples(Series::OutputTokens)?.distribution(1.0).mean,
        };
        let assess = |repeat: &RepeatTiming| {
            if repeat.sessions.is_empty() {
                backlog::assess(&repeat.time_series, rate * repeat.staying_share(), mean_output_tokens)
            } else {
                repeat.sessions.assess(repeat.arrivals_due.count as f64 / rate, mean_output_tokens)
            }
        };
        let backlogs = self.repeats.values().map(assess);
        backlogs.reduce(|worst, backlog| if backlog > worst { backlog } else { worst })
    }

    /// Returns the number of sessions, and of requests outside any session. A group does not know it.
    pub fn arrivals(&self) -> u64 {
        self.repeats.values().map(|repeat| repeat.arrivals_due.count).sum()
    }

    /// Returns the summed length of the repeats. A group has none of its own.
    pub(super) fn duration_s(&self) -> Option<f64> {
        let duration_ns: f64 = self.repeats.values().map(|repeat| repeat.duration_ns(self.pace)).sum();
        (!self.repeats.is_empty()).then_some(duration_ns / 1e9)
    }

    pub fn figures(&self) -> Figures {
        self.figures_over(self.duration_s())
    }

    /// Returns the figures with their rates over `duration_s`, which for a group is that of its case or repeat.
    pub(super) fn figures_over(&self, duration_s: Option<f64>) -> Figures {
        let requests = self.all.requests;
        let totals = self.totals(duration_s.filter(|_| requests.attempted > 0));
        Figures {
            requests: RequestCounts { unsampled: requests.attempted - self.sample().requests.attempted, ..requests },
            duration_s: totals.duration_s,
            requested_tokens: self.requested_tokens,
            sessions: self.session_figures(),
            checks: self.sample().checks,
            metrics: Metrics::compute(&totals, |series| self.distribution(series)),
        }
    }

    fn session_figures(&self) -> Option<SessionFigures> {
        Some(SessionFigures {
            offered_per_s: self.open_loop_rate(|repeat| repeat.arrivals_due),
            sent_per_s: self.open_loop_rate(|repeat| repeat.arrivals_sent),
            ..self.sessions.to_figures()?
        })
    }

    fn distribution(&self, series: Series) -> Option<Distribution> {
        let mut distribution = self.samples(series)?.distribution(series.unit());
        // A sample's slowest value is too good whenever another request is known to have been slower.
        let all = self.all.series(series);
        if series.is_speed() {
            distribution.min = distribution.min.min(all.smallest() as f64 / series.unit());
        } else {
            distribution.max = distribution.max.max(all.largest() as f64 / series.unit());
        }
        Some(distribution)
    }

    fn totals(&self, duration_s: Option<f64>) -> Totals {
        let requests = self.all.requests;
        let offered_rate = self.open_loop_rate(|repeat| repeat.due);
        let sessions = self.sessions.to_figures();
        Totals {
            attempted: requests.attempted as f64,
            ok: requests.ok as f64,
            failed: requests.failed as f64,
            rate_limited: self.all.rate_limited as f64,
            abandoned: requests.abandoned as f64,
            lost: self.all.lost as f64,
            completed_sessions: sessions.map(|sessions| sessions.completed as f64),
            good: self.all.good_requests(),
            duration_s,
            sums: self.all.sums(),
            sample: self.sample().to_sample_totals(),
            batch_inputs: self.batch_inputs.map(|inputs| inputs as f64),
            are_output_counts_trusted: !self.has_unseen_tokens() && self.uncounted_outputs == 0,
            // The rate at which turns fell due includes the ramp and the drain, and so is no limit on the steady rate.
            steady: self.steady_work(offered_rate.filter(|_| sessions.is_none())),
            offered_rate,
            sent_rate: self.open_loop_rate(|repeat| repeat.sent),
            peak_concurrency: self.peak_concurrency,
            engine_request_steps: self.engine_request_steps as f64,
            engine_steps: self.repeats.values().map(|repeat| repeat.engine_steps).sum(),
        }
    }

    /// Returns how many events of one kind an open loop had a second: the gaps between them, over the time they span.
    fn open_loop_rate(&self, events_of: fn(&RepeatTiming) -> EventTimes) -> Option<f64> {
        if !self.pace.is_open_loop() {
            return None;
        }
        let gaps: u64 = self.repeats.values().map(|repeat| events_of(repeat).gaps()).sum();
        let span_ns: f64 = self.repeats.values().map(|repeat| events_of(repeat).span_ns()).sum();
        ratio(gaps as f64 * 1e9, span_ns)
    }

    /// Returns the work done while the load was fully applied, if every repeat had such a period.
    fn steady_work(&self, offered_rate: Option<f64>) -> Option<Work> {
        // A ramp's load never stays the same.
        if self.repeats.is_empty() || matches!(self.pace, Pace::Ramp { .. }) {
            return None;
        }
        let mut total = Work::default();
        for repeat in self.repeats.values() {
            let work = repeat.time_series.steady_work()?;
            total.seconds += work.seconds;
            total.requests += work.requests;
            total.tokens += work.tokens;
        }
        // A window that happened to get more arrivals than average must not show a higher rate than was offered.
        if let Some(offered_rate) = offered_rate {
            total.seconds = total.seconds.max(total.requests / offered_rate);
        }
        Some(total)
    }
}
