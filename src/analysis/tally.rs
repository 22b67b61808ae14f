//! Folds measured requests into figures.

use std::collections::BTreeMap;

use super::{ErrorGroup, Figures, Metrics, RequestCounts, Samples};
use crate::{metric::Series, record::Record, spec::Slo};

#[derive(Default)]
pub(crate) struct Tally {
    pub series: BTreeMap<Series, Samples>,
    /// By repeat.
    pub windows: BTreeMap<u32, Window>,
    pub(super) errors: Vec<ErrorGroup>,
    pub(super) reconnects: u64,
    slo: Option<Slo>,
    is_open: bool,
    requests: RequestCounts,
    good: u64,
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

impl Tally {
    pub fn new(slo: Option<Slo>, is_open: bool) -> Self {
        Self { slo, is_open, ..Self::default() }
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
            Some(error) => {
                self.requests.failed += 1;
                match self.errors.iter_mut().find(|group| group.kind == error.kind) {
                    Some(group) => group.count += 1,
                    None => self.errors.push(ErrorGroup { kind: error.kind, count: 1, message: error.message.clone() }),
                }
            }
        }
    }

    fn add_success(&mut self, record: &Record) {
        self.requests.ok += 1;
        self.asked_output = self.asked_output.saturating_add(record.asked.output_tokens);
        if let Some(account) = record.engine {
            (self.turns, self.steps) = (self.turns.saturating_add(account.steps), self.steps + account.own_steps);
        }

        let (due, sent, chunks) = (Some(record.due_ns), record.sent_ns, &record.chunks_ns);
        let (first, last) = (chunks.first().copied().filter(|_| record.streamed), chunks.last().copied());
        let between = |from: Option<u64>, to: Option<u64>| Some(to?.saturating_sub(from?));
        // Hidden reasoning was generated before the first chunk, not between the chunks.
        let visible = record.output_tokens.map(|tokens| tokens.saturating_sub(record.hidden_tokens.unwrap_or(0)));
        let steps = visible.filter(|&tokens| tokens > 1 && chunks.len() > 1).map(|tokens| tokens - 1);
        let tpot = between(first, last).zip(steps).map(|(span, steps)| span.saturating_add(steps / 2) / steps);
        if let Some(slo) = self.slo {
            let start = if self.is_open { due } else { sent };
            // A limit is met only on evidence. One streamed chunk has no gap that could be too long.
            let times = [between(start, first), tpot.or(first.map(|_| 0)), between(start, last)];
            let is_met = |(limit, time): (Option<f64>, Option<u64>)| {
                limit.is_none_or(|limit| time.is_some_and(|time| time as f64 / 1e6 <= limit))
            };
            self.good += u64::from([slo.ttft_ms, slo.tpot_ms, slo.latency_ms].into_iter().zip(times).all(is_met));
        }
        let samples = [
            (Series::Ttft, between(sent, first)),
            (Series::Tpot, tpot),
            (Series::Latency, between(sent, last)),
            (Series::SendDelay, between(due, sent)),
            (Series::TtftFromDue, between(due, first)),
            (Series::LatencyFromDue, between(due, last)),
            (Series::Queue, record.engine.map(|account| account.queue_ns)),
            (Series::Prefill, record.engine.map(|account| account.prefill_ns)),
            (Series::Decode, record.engine.map(|account| account.decode_ns)),
            (Series::InputTokens, Some(record.input_tokens)),
            (Series::OutputTokens, record.output_tokens),
            (Series::CachedTokens, record.cached_tokens),
        ];
        for (series, value) in samples.into_iter().filter_map(|(series, value)| Some((series, value?))) {
            self.series.entry(series).or_default().add(value);
        }
        // Some servers leave the count out where it is zero. Once one request has it, silence is a miss.
        self.silent_on_cache += u64::from(record.cached_tokens.is_none());
        if let Some(cached) = self.series.get_mut(&Series::CachedTokens) {
            (0..std::mem::take(&mut self.silent_on_cache)).for_each(|_| cached.add(0));
        }
        if chunks.len() > 1 {
            let gaps = self.series.entry(Series::Itl).or_default();
            chunks.windows(2).for_each(|pair| gaps.add(pair[1].saturating_sub(pair[0])));
        }
    }

    /// The gaps between events, over the time that they span.
    fn pace(&self, times: fn(&Window) -> Times) -> Option<f64> {
        let all = || self.windows.values().map(times);
        ratio(
            all().map(|times| times.count.saturating_sub(1)).sum::<u64>() as f64 * 1e9,
            all().map(|times| (times.last - times.first) as f64).sum(),
        )
    }

    pub fn figures(&self) -> Figures {
        let nanoseconds: f64 =
            self.windows.values().map(|window| window.last_done.saturating_sub(window.due.first) as f64).sum();
        let duration_s = (!self.windows.is_empty()).then_some(nanoseconds / 1e9);
        let of = |series: Series| self.series.get(&series).map(|samples| samples.distribution(series.unit()));
        let total = |series| self.series.get(&series).map_or(0.0, |samples| samples.sum as f64);
        let rate = |work: f64| ratio(work, duration_s?);
        let (is_open, good) = (self.is_open, self.slo.map(|_| self.good as f64));
        let metrics = Metrics {
            ttft_ms: of(Series::Ttft),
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
            output_tokens_per_s: rate(total(Series::OutputTokens)),
            total_tokens_per_s: rate(total(Series::InputTokens) + total(Series::OutputTokens)),
            error_rate: ratio(self.requests.failed as f64, self.requests.attempted as f64),
            good_ratio: good.and_then(|good| ratio(good, self.requests.attempted as f64)),
            goodput_per_s: good.and_then(rate),
            output_match: None,
            cached_ratio: of(Series::CachedTokens)
                .and_then(|_| ratio(total(Series::CachedTokens), total(Series::InputTokens))),
            output_length_ratio: ratio(total(Series::OutputTokens), self.asked_output as f64),
            offered_requests_per_s: self.pace(|window| window.due).filter(|_| is_open),
            sent_requests_per_s: self.pace(|window| window.sent).filter(|_| is_open),
            peak_concurrency: self.peak_concurrency,
            batch_occupancy: ratio(self.turns as f64, self.steps),
        };
        Figures { requests: self.requests, duration_s, asked_tokens: self.asked_tokens, metrics }
    }
}
