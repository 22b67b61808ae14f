//! Accumulates measured requests, and computes every metric of the metric table from them.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    backlog::{self, Backlog},
    repeat_timing::{EventTimes, RepeatTiming},
    samples::Samples,
    series_samples::SeriesSamples,
    slo::SloCounts,
};
use crate::{
    analysis::format::{ErrorGroup, Figures, RequestCounts},
    metric::{Metrics, Series, Totals, Work, ratio},
    record::Record,
    spec::{Pace, Slo},
};

/// If more than this share of the counted output tokens never arrived, the server's counts are not trusted.
const MAX_UNSEEN_SHARE: f64 = 0.05;

/// The running totals of a group of measured requests, such as a whole case or one of its repeats.
pub(crate) struct MetricsAccumulator {
    pace: Pace,
    requests: RequestCounts,
    /// The samples of each series, in the order of `Series::ALL`.
    series: Vec<SeriesSamples>,
    /// The timing of each repeat, by its number.
    pub repeats: BTreeMap<u32, RepeatTiming>,
    pub errors: Vec<ErrorGroup>,
    pub reconnects: u64,
    pub slo: Option<SloCounts>,
    peak_concurrency: Option<u32>,
    /// The prompt and output tokens that all requests asked for.
    requested_tokens: u64,
    /// The output tokens that the successful requests asked for.
    requested_output_tokens: u64,
    /// The output tokens that the server counted and that no text or chunk explains.
    unseen_tokens: u64,
    /// The successful requests whose output nobody counted.
    pub uncounted_outputs: u64,
    /// The embedded engine's steps, each counted once for every request in it.
    engine_request_steps: u64,
}

impl MetricsAccumulator {
    pub(super) fn new(pace: Pace, slo: Option<Slo>) -> Self {
        Self {
            pace,
            requests: RequestCounts::default(),
            series: Series::ALL.iter().map(|_| SeriesSamples::default()).collect(),
            repeats: BTreeMap::new(),
            errors: Vec::new(),
            reconnects: 0,
            slo: slo.map(|slo| SloCounts::new(slo, pace)),
            peak_concurrency: None,
            requested_tokens: 0,
            requested_output_tokens: 0,
            unseen_tokens: 0,
            uncounted_outputs: 0,
            engine_request_steps: 0,
        }
    }

    pub(super) fn add(&mut self, record: &Record) {
        self.requests.attempted += 1;
        self.repeats.entry(record.repeat).or_default().add(record);
        self.reconnects += u64::from(record.reconnected);
        self.peak_concurrency = self.peak_concurrency.max(Some(record.in_flight));
        let requested_tokens = record.requested.input_tokens.saturating_add(record.requested.output_tokens);
        self.requested_tokens = self.requested_tokens.saturating_add(requested_tokens);

        let Some(error) = &record.error else { return self.add_success(record) };
        self.requests.failed += 1;
        self.add_errors(ErrorGroup { kind: error.kind, count: 1, message: error.message.clone() });
        if error.is_timeout() {
            for (series, samples) in Series::ALL.iter().zip(&mut self.series) {
                samples.add_timeout(series.source(), record);
            }
        }
    }

    fn add_success(&mut self, record: &Record) {
        self.requests.ok += 1;
        if record.has_uncounted_output() {
            self.uncounted_outputs += 1;
        } else {
            self.requested_output_tokens = self.requested_output_tokens.saturating_add(record.requested.output_tokens);
        }
        self.unseen_tokens = self.unseen_tokens.saturating_add(record.unseen_tokens.unwrap_or(0));
        if let Some(engine) = record.engine {
            self.engine_request_steps = self.engine_request_steps.saturating_add(engine.steps);
        }
        if let Some(slo) = &mut self.slo {
            slo.add_success(record);
        }
        for (series, samples) in Series::ALL.iter().zip(&mut self.series) {
            samples.add_success(series.source(), record);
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
        self.requests.attempted += later.requests.attempted;
        self.requests.ok += later.requests.ok;
        self.requests.failed += later.requests.failed;
        for (samples, later_samples) in self.series.iter_mut().zip(later.series) {
            samples.merge(later_samples);
        }
        for (repeat, timing) in later.repeats {
            let replaced = self.repeats.insert(repeat, timing);
            assert!(replaced.is_none(), "a repeat has only one measured phase");
        }
        for errors in later.errors {
            self.add_errors(errors);
        }
        self.reconnects += later.reconnects;
        if let (Some(slo), Some(later_slo)) = (&mut self.slo, later.slo) {
            slo.merge(later_slo);
        }
        self.peak_concurrency = self.peak_concurrency.max(later.peak_concurrency);
        self.requested_tokens = self.requested_tokens.saturating_add(later.requested_tokens);
        self.requested_output_tokens = self.requested_output_tokens.saturating_add(later.requested_output_tokens);
        self.unseen_tokens = self.unseen_tokens.saturating_add(later.unseen_tokens);
        self.uncounted_outputs += later.uncounted_outputs;
        self.engine_request_steps = self.engine_request_steps.saturating_add(later.engine_request_steps);
    }

    pub fn failed_requests(&self) -> u64 {
        self.requests.failed
    }

    /// Returns the samples of a series, those of timed-out requests included.
    pub fn samples(&self, series: Series) -> Option<Cow<'_, Samples>> {
        self.series[series as usize].all(self.requests.ok)
    }

    /// Returns each series that has samples, with those samples.
    pub fn all_samples(&self) -> impl Iterator<Item = (Series, Cow<'_, Samples>)> {
        Series::ALL.iter().filter_map(|&series| Some((series, self.samples(series)?)))
    }

    /// Returns whether the server's output counts are so far above what it sent that no figure can rest on them.
    pub fn has_unseen_tokens(&self) -> bool {
        let output_tokens = self.series[Series::OutputTokens as usize].completed_sum().unwrap_or(0.0);
        self.unseen_tokens as f64 > MAX_UNSEEN_SHARE * output_tokens
    }

    /// Returns the worst backlog that any repeat shows. Only an open loop at a fixed rate has one.
    pub fn backlog(&self) -> Option<Backlog> {
        let Pace::Open { rate, .. } = self.pace else { return None };
        let mean_output_tokens = self.samples(Series::OutputTokens)?.distribution(1.0).mean;
        let backlogs =
            self.repeats.values().map(|repeat| backlog::assess(&repeat.time_series, rate, mean_output_tokens));
        backlogs.reduce(|worst, backlog| if backlog > worst { backlog } else { worst })
    }

    pub fn figures(&self) -> Figures {
        let totals = self.totals();
        let distribution_of = |series: Series| Some(self.samples(series)?.distribution(series.unit()));
        Figures {
            requests: self.requests,
            duration_s: totals.duration_s,
            requested_tokens: self.requested_tokens,
            metrics: Metrics::compute(&totals, distribution_of),
        }
    }

    fn totals(&self) -> Totals {
        let duration_ns: f64 = self.repeats.values().map(|repeat| repeat.duration_ns(self.pace)).sum();
        let sum_of = |&series: &Series| Some((series, self.series[series as usize].completed_sum()?));
        let good_requests = self.slo.as_ref().and_then(|slo| slo.good_requests(self.requests.attempted));
        let offered_rate = self.open_loop_rate(|repeat| repeat.due);
        Totals {
            attempted: self.requests.attempted as f64,
            ok: self.requests.ok as f64,
            failed: self.requests.failed as f64,
            good: good_requests.map(|count| count as f64),
            duration_s: (!self.repeats.is_empty()).then_some(duration_ns / 1e9),
            sums: Series::ALL.iter().filter_map(sum_of).collect(),
            requested_output_tokens: self.requested_output_tokens as f64,
            are_output_counts_trusted: !self.has_unseen_tokens() && self.uncounted_outputs == 0,
            steady: self.steady_work(offered_rate),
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
        if self.repeats.is_empty() {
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
