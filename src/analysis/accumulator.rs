//! Folds measured requests into figures.

use std::{borrow::Cow, collections::BTreeMap};

use super::{ErrorGroup, Figures, Metrics, RequestCounts, Samples, slo::SloCounts, time_series::Work};
use crate::{
    metric::Series,
    record::Record,
    request::Failure,
    spec::{Pace, Slo},
};

/// If more than this share of the counted output tokens was never seen, no rate of tokens is known.
const MOST_UNSEEN: f64 = 0.05;

pub(crate) struct MetricsAccumulator {
    completed: BTreeMap<Series, Samples>,
    /// How long the requests that timed out had waited.
    timeouts: BTreeMap<Series, Samples>,
    /// By repeat.
    pub windows: BTreeMap<u32, Window>,
    pub(super) errors: Vec<ErrorGroup>,
    pub(super) reconnects: u64,
    pub(super) slo: Option<SloCounts>,
    pace: Pace,
    requests: RequestCounts,
    unseen_tokens: u64,
    peak_concurrency: Option<u32>,
    /// The tokens that all requests asked for, and the output tokens that the successful ones did.
    asked_tokens: u64,
    asked_output: u64,
    /// The embedded engine's steps, counted once for each request in them, and counted once.
    turns: u64,
    steps: f64,
    /// Requests without a count of cached tokens, while none has had one.
    silent_on_cache: u64,
}

/// When the measured requests of one repeat happened.
#[derive(Default)]
pub(crate) struct Window {
    pub due: Times,
    sent: Times,
    pub last_done: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub first: u64,
    last: u64,
    pub count: u64,
}

impl Times {
    fn add(&mut self, time: u64) {
        *self = Self {
            first: if self.count == 0 { time } else { self.first.min(time) },
            last: self.last.max(time),
            count: self.count + 1,
        };
    }
}

pub(super) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

impl MetricsAccumulator {
    pub fn new(slo: Option<Slo>, pace: Pace) -> Self {
        Self {
            completed: BTreeMap::new(),
            timeouts: BTreeMap::new(),
            windows: BTreeMap::new(),
            errors: Vec::new(),
            reconnects: 0,
            slo: slo.map(|slo| SloCounts::new(slo, pace.is_open())),
            pace,
            requests: RequestCounts::default(),
            unseen_tokens: 0,
            peak_concurrency: None,
            asked_tokens: 0,
            asked_output: 0,
            turns: 0,
            steps: 0.0,
            silent_on_cache: 0,
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.asked_tokens =
            self.asked_tokens.saturating_add(record.asked.input_tokens).saturating_add(record.asked.output_tokens);
        let window = self.windows.entry(record.repeat).or_default();
        window.due.add(record.due_ns);
        record.sent_ns.into_iter().for_each(|time| window.sent.add(time));
        window.last_done = window.last_done.max(record.done_ns);
        self.requests.attempted += 1;
        self.reconnects += u64::from(record.reconnected);
        self.peak_concurrency = self.peak_concurrency.max(Some(record.in_flight));
        match &record.error {
            None => self.add_success(record),
            Some(error) => self.add_failure(record, error),
        }
    }

    fn add_failure(&mut self, record: &Record, error: &Failure) {
        self.requests.failed += 1;
        match self.errors.iter_mut().find(|group| group.kind == error.kind) {
            Some(group) => group.count += 1,
            None => self.errors.push(ErrorGroup { kind: error.kind, count: 1, message: error.message.clone() }),
        }
        if error.is_timeout() {
            self.add_timeout(record);
        }
    }

    /// A request that timed out stays in each distribution, with the time that it had waited.
    fn add_timeout(&mut self, record: &Record) {
        let sent = record.sent_ns.unwrap_or(record.due_ns);
        let first = record.first_token_ns();
        let mut spans = vec![(Series::Latency, sent, None), (Series::LatencyFromDue, record.due_ns, None)];
        if record.streamed {
            spans.extend([
                (Series::Ttft, sent, first),
                (Series::TtftFromDue, record.due_ns, first),
                (Series::AnswerTtft, sent, record.answer_ns),
            ]);
            spans.extend(record.chunks_ns.windows(2).map(|pair| (Series::Itl, pair[0], Some(pair[1]))));
            spans.extend(record.chunks_ns.last().map(|&last| (Series::Itl, last, None)));
        }
        for (series, start, end) in spans {
            let samples = if end.is_some() { &mut self.completed } else { &mut self.timeouts };
            samples.entry(series).or_default().add(end.unwrap_or(record.done_ns).saturating_sub(start));
        }
        if let Some(first) = first {
            let per_chunk = record.done_ns.saturating_sub(first) / record.chunks_ns.len() as u64;
            self.timeouts.entry(Series::Tpot).or_default().add(per_chunk);
        }
    }

    fn add_success(&mut self, record: &Record) {
        self.requests.ok += 1;
        self.asked_output = self.asked_output.saturating_add(record.asked.output_tokens);
        self.unseen_tokens = self.unseen_tokens.saturating_add(record.unseen_tokens.unwrap_or(0));
        if let Some(account) = record.engine {
            self.turns = self.turns.saturating_add(account.steps);
            self.steps += account.own_steps;
        }
        if let Some(slo) = &mut self.slo {
            slo.add_success(record);
        }

        let due = Some(record.due_ns);
        let sent = record.sent_ns;
        let first = record.first_token_ns();
        let last = Some(record.last_token_ns());
        let chunks = &record.chunks_ns;
        let between = |from: Option<u64>, to: Option<u64>| Some(to?.saturating_sub(from?));
        let samples = [
            (Series::Ttft, between(sent, first)),
            (Series::AnswerTtft, between(sent, record.answer_ns)),
            (Series::Tpot, record.tpot_ns()),
            (Series::Latency, between(sent, last)),
            (Series::SendDelay, between(due, sent)),
            (Series::TtftFromDue, between(due, first)),
            (Series::LatencyFromDue, between(due, last)),
            (Series::Queue, record.engine.map(|account| account.queue_ns)),
            (Series::Prefill, record.engine.map(|account| account.prefill_ns)),
            (Series::Decode, record.engine.map(|account| account.decode_ns)),
            (Series::InputTokens, Some(record.input_tokens)),
            (Series::OutputTokens, record.output_tokens),
            (Series::CachedTokens, record.cached_tokens.map(|cached| cached.min(record.input_tokens))),
        ];
        for (series, value) in samples.into_iter().filter_map(|(series, value)| Some((series, value?))) {
            self.completed.entry(series).or_default().add(value);
        }
        // Some servers leave the count out where it is zero. Once one request has it, silence is a miss.
        self.silent_on_cache += u64::from(record.cached_tokens.is_none());
        if let Some(cached) = self.completed.get_mut(&Series::CachedTokens) {
            (0..std::mem::take(&mut self.silent_on_cache)).for_each(|_| cached.add(0));
        }
        if chunks.len() > 1 {
            let gaps = self.completed.entry(Series::Itl).or_default();
            chunks.windows(2).for_each(|pair| gaps.add(pair[1].saturating_sub(pair[0])));
        }
    }

    pub fn failed(&self) -> u64 {
        self.requests.failed
    }

    /// The samples of a series, with the requests that timed out.
    pub fn samples(&self, series: Series) -> Option<Cow<'_, Samples>> {
        let completed = self.completed.get(&series);
        match self.timeouts.get(&series) {
            // Replies that come whole have no TTFT, and neither do those of them that time out.
            Some(_) if completed.is_none() && self.requests.ok > 0 => None,
            Some(waits) => Some(Cow::Owned(completed.cloned().unwrap_or_default().with_timeouts(waits))),
            None => completed.map(Cow::Borrowed),
        }
    }

    /// Each series that has samples.
    pub fn all_samples(&self) -> impl Iterator<Item = (Series, Cow<'_, Samples>)> {
        Series::ALL.iter().filter_map(|&series| Some((series, self.samples(series)?)))
    }

    /// Whether the server's output counts are so far above what it sent that nothing can rest on them.
    pub(super) fn has_unseen_tokens(&self) -> bool {
        self.unseen_tokens as f64 > MOST_UNSEEN * self.total(Series::OutputTokens)
    }

    fn total(&self, series: Series) -> f64 {
        self.completed.get(&series).map_or(0.0, |samples| samples.sum as f64)
    }

    /// The length of a repeat in nanoseconds.
    ///
    /// In an open loop, each request stands for one gap of the schedule, the last one too. Otherwise two quick
    /// requests, a second apart, would count as two a second.
    fn length(&self, window: &Window) -> f64 {
        let Times { first, last, count } = window.due;
        let mean_gap = ratio((last - first) as f64, count.saturating_sub(1) as f64).unwrap_or(0.0);
        let gap = match self.pace {
            Pace::Closed { .. } => 0.0,
            Pace::Open { rate, .. } => mean_gap.max(1e9 / rate),
            Pace::Trace { .. } => mean_gap,
        };
        (window.last_done.saturating_sub(first) as f64).max(count as f64 * gap)
    }

    /// The gaps between events, over the time that they span.
    fn rate_of(&self, times: fn(&Window) -> Times) -> Option<f64> {
        let all = || self.windows.values().map(times);
        ratio(
            all().map(|times| times.count.saturating_sub(1)).sum::<u64>() as f64 * 1e9,
            all().map(|times| (times.last - times.first) as f64).sum(),
        )
    }

    /// `steady` is the work done while the load was fully applied.
    pub(super) fn figures(&self, steady: Option<Work>) -> Figures {
        let nanoseconds: f64 = self.windows.values().map(|window| self.length(window)).sum();
        let duration_s = (!self.windows.is_empty()).then_some(nanoseconds / 1e9);
        let of = |series: Series| self.samples(series).map(|samples| samples.distribution(series.unit()));
        let total = |series| self.total(series);
        let rate = |work: f64| ratio(work, duration_s?);
        let is_open = self.pace.is_open();
        let offered = self.rate_of(|window| window.due).filter(|_| is_open);
        // A window that chance filled with more arrivals must not show more than was offered.
        let steady = steady.map(|work| Work {
            seconds: work.seconds.max(offered.map_or(0.0, |offered| work.requests / offered)),
            ..work
        });
        let are_counts_sound = !self.has_unseen_tokens();
        let token_rate = |tokens: f64| rate(tokens).filter(|_| are_counts_sound);
        let good = self.slo.as_ref().and_then(|slo| slo.good(self.requests.attempted)).map(|good| good as f64);
        let metrics = Metrics {
            ttft_ms: of(Series::Ttft),
            answer_ttft_ms: of(Series::AnswerTtft),
            tpot_ms: of(Series::Tpot),
            itl_ms: of(Series::Itl),
            latency_ms: of(Series::Latency),
            send_delay_ms: of(Series::SendDelay),
            ttft_from_due_ms: of(Series::TtftFromDue),
            latency_from_due_ms: of(Series::LatencyFromDue),
            queue_ms: of(Series::Queue),
            prefill_ms: of(Series::Prefill),
            decode_ms: of(Series::Decode),
            input_tokens: of(Series::InputTokens),
            output_tokens: of(Series::OutputTokens),
            cached_tokens: of(Series::CachedTokens),
            requests_per_s: rate(self.requests.ok as f64),
            output_tokens_per_s: token_rate(total(Series::OutputTokens)),
            total_tokens_per_s: token_rate(total(Series::InputTokens) + total(Series::OutputTokens)),
            steady_requests_per_s: steady.map(|work| work.requests / work.seconds),
            steady_output_tokens_per_s: steady.filter(|_| are_counts_sound).map(|work| work.tokens / work.seconds),
            error_rate: ratio(self.requests.failed as f64, self.requests.attempted as f64),
            good_ratio: good.and_then(|good| ratio(good, self.requests.attempted as f64)),
            goodput_per_s: good.and_then(rate),
            output_match: None,
            cached_ratio: of(Series::CachedTokens)
                .and_then(|_| ratio(total(Series::CachedTokens), total(Series::InputTokens))),
            output_length_ratio: ratio(total(Series::OutputTokens), self.asked_output as f64),
            offered_requests_per_s: offered,
            sent_requests_per_s: self.rate_of(|window| window.sent).filter(|_| is_open),
            peak_concurrency: self.peak_concurrency,
            batch_occupancy: ratio(self.turns as f64, self.steps),
        };
        Figures { requests: self.requests, duration_s, asked_tokens: self.asked_tokens, metrics }
    }
}
