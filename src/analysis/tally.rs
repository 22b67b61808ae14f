//! Folds the records of one case into its figures.

use std::collections::BTreeMap;

use super::{
    CaseLoad, CaseSummary, Samples,
    summary::{ErrorGroup, Metrics, RequestCounts},
    warnings,
};
use crate::{
    metric::Series,
    record::{Counter, Outcome, Phase, Record},
};

#[derive(Default)]
pub(crate) struct Tally {
    pub series: BTreeMap<Series, Samples>,
    /// For each repeat, its first measured due time and its last measured completion.
    pub windows: BTreeMap<u32, (u64, u64)>,
    pub(super) requests: RequestCounts,
    errors: Vec<ErrorGroup>,
    pub(super) failed_warmups: u64,
    pub(super) counted_here: u64,
    pub(super) untimed: u64,
    asked_tokens: u64,
    /// The prompt tokens of the requests that reported cached tokens.
    cacheable_tokens: u64,
}

impl Tally {
    pub fn add(&mut self, record: &Record) {
        if record.phase == Phase::Warmup {
            self.failed_warmups += u64::from(record.outcome == Outcome::Failed);
            return;
        }
        if record.outcome == Outcome::Cancelled {
            return;
        }
        let window = self.windows.entry(record.repeat).or_insert((u64::MAX, 0));
        *window = (window.0.min(record.due_ns), window.1.max(record.done_ns));
        self.requests.attempted += 1;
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
        self.counted_here += u64::from(record.output_counted_by == Some(Counter::Tokenizer));
        self.untimed += u64::from(record.chunks_ns.is_empty());
        self.asked_tokens += record.asked.output_tokens;
        self.cacheable_tokens =
            self.cacheable_tokens.saturating_add(record.cached_tokens.map_or(0, |_| record.input_tokens));

        let (due, sent, chunks) = (Some(record.due_ns), record.sent_ns, &record.chunks_ns);
        let (first, last) = (chunks.first().copied().filter(|_| record.streamed), chunks.last().copied());
        let between = |from: Option<u64>, to: Option<u64>| Some(to?.saturating_sub(from?));
        let steps = record.output_tokens.filter(|&tokens| tokens > 1 && chunks.len() > 1).map(|tokens| tokens - 1);
        let samples = [
            (Series::Ttft, between(sent, first)),
            (Series::Tpot, between(first, last).zip(steps).map(|(span, steps)| (span + steps / 2) / steps)),
            (Series::Latency, between(sent, last)),
            (Series::SendDelay, between(due, sent)),
            (Series::TtftFromDue, between(due, first)),
            (Series::LatencyFromDue, between(due, last)),
            (Series::InputTokens, Some(record.input_tokens)),
            (Series::OutputTokens, record.output_tokens),
            (Series::CachedTokens, record.cached_tokens),
        ];
        for (series, value) in samples.into_iter().filter_map(|(series, value)| Some((series, value?))) {
            self.series.entry(series).or_default().add(value);
        }
        if chunks.len() > 1 {
            let gaps = self.series.entry(Series::Itl).or_default();
            chunks.windows(2).for_each(|pair| gaps.add(pair[1].saturating_sub(pair[0])));
        }
    }

    pub fn summarize(&self, name: &str, load: CaseLoad) -> CaseSummary {
        let nanoseconds: u64 = self.windows.values().map(|(start, end)| end.saturating_sub(*start)).sum();
        let duration_s = (!self.windows.is_empty()).then_some(nanoseconds as f64 / 1e9);
        let of = |series: Series| {
            self.series.get(&series).map(|samples| samples.distribution(if series.is_time() { 1e6 } else { 1.0 }))
        };
        let total = |series| self.series.get(&series).map_or(0.0, |samples| samples.sum as f64);
        let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
        let rate = |work: f64| ratio(work, duration_s?);
        let metrics = Metrics {
            ttft_ms: of(Series::Ttft),
            tpot_ms: of(Series::Tpot),
            itl_ms: of(Series::Itl),
            latency_ms: of(Series::Latency),
            send_delay_ms: of(Series::SendDelay),
            ttft_from_due_ms: of(Series::TtftFromDue),
            latency_from_due_ms: of(Series::LatencyFromDue),
            input_tokens: of(Series::InputTokens),
            output_tokens: of(Series::OutputTokens),
            cached_tokens: of(Series::CachedTokens),
            requests_per_s: rate(self.requests.ok as f64),
            output_tokens_per_s: rate(total(Series::OutputTokens)),
            total_tokens_per_s: rate(total(Series::InputTokens) + total(Series::OutputTokens)),
            error_rate: ratio(self.requests.failed as f64, self.requests.attempted as f64),
            cached_ratio: ratio(total(Series::CachedTokens), self.cacheable_tokens as f64),
            output_length_ratio: ratio(total(Series::OutputTokens), self.asked_tokens as f64),
        };
        let warnings = warnings::about(self, &load, &metrics);
        CaseSummary {
            name: name.into(),
            variant: None,
            load,
            requests: self.requests,
            duration_s,
            metrics,
            errors: self.errors.clone(),
            warnings,
        }
    }
}
