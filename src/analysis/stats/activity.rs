//! The data for the HTML report's charts over time: a sample of a case's requests, and its throughput.
//!
//! Both cover only the first repeat, and their size is bounded. The same pass over the records fills `ContextBins`.

use serde::{Serialize, Serializer};

use super::{accumulator::MetricsAccumulator, context_bins::ContextBins};
use crate::{
    analysis::format::ServerTimeline,
    random::low_discrepancy,
    record::{Outcome, Record},
};

const MAX_STEPS: u64 = 100;
/// A step of the chart holds at least this many requests on average, because the rate of a smaller one is mostly noise.
const MIN_REQUESTS_PER_STEP: u64 = 4;

/// The first repeat of a case over time.
#[derive(Default, Serialize)]
pub(crate) struct Activity {
    timeline: Timeline,
    throughput: Throughput,
    /// This covers all repeats.
    ttft_by_context: ContextBins,
    /// This is `None` if the server published no gauge.
    pub server: Option<ServerTimeline>,
    /// When the first request was due. The charts count from here.
    #[serde(skip)]
    start_ns: u64,
    /// The share of the requests that the timeline shows.
    #[serde(skip)]
    sampled_share: f64,
}

#[derive(Default, Serialize)]
struct Timeline {
    /// The number of requests that the rows are a sample of.
    total: u64,
    /// The sampled requests, in the order in which they were due.
    rows: Vec<TimelineRow>,
}

/// One request of the timeline.
struct TimelineRow {
    due_s: f64,
    sent_s: Option<f64>,
    first_token_s: Option<f64>,
    end_s: f64,
    outcome: Outcome,
    input_tokens: u64,
    output_tokens: Option<u64>,
}

/// A row is written as an array, which keeps the report small.
impl Serialize for TimelineRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let succeeded = u8::from(self.outcome == Outcome::Ok);
        let abandoned = u8::from(self.outcome == Outcome::Abandoned);
        let Self { due_s, sent_s, first_token_s, end_s, input_tokens, output_tokens, .. } = self;
        (due_s, sent_s, first_token_s, end_s, succeeded, input_tokens, output_tokens, abandoned).serialize(serializer)
    }
}

/// Rates over time, with one value for each step of `step_s` seconds.
#[derive(Default, Serialize)]
struct Throughput {
    step_s: f64,
    output_tokens_per_s: Vec<f64>,
    /// This counts only the requests that succeeded.
    requests_per_s: Vec<f64>,
    failed_per_s: Vec<f64>,
    abandoned_per_s: Vec<f64>,
}

impl Activity {
    /// Returns empty charts that are sized for the records which `accumulator` has already seen.
    ///
    /// The caller then passes the same records to `add`. The timeline gets about `max_rows` rows at most.
    pub fn new(accumulator: &MetricsAccumulator, max_rows: u64) -> Self {
        let Some(repeat) = accumulator.repeats.get(&0) else { return Self::default() };
        let start_ns = repeat.due.first_ns;
        let total = repeat.due.count;
        let steps = (total / MIN_REQUESTS_PER_STEP).clamp(1, MAX_STEPS) as usize;
        let duration_s = repeat.last_done_ns.saturating_sub(start_ns).max(1) as f64 / 1e9;
        Self {
            timeline: Timeline { total, rows: Vec::new() },
            throughput: Throughput {
                step_s: duration_s / steps as f64,
                output_tokens_per_s: vec![0.0; steps],
                requests_per_s: vec![0.0; steps],
                failed_per_s: vec![0.0; steps],
                abandoned_per_s: vec![0.0; steps],
            },
            ttft_by_context: ContextBins::new(accumulator),
            server: None,
            start_ns,
            sampled_share: max_rows as f64 / total as f64,
        }
    }

    pub fn add(&mut self, record: &Record) {
        if !record.is_counted() {
            return;
        }
        self.ttft_by_context.add(record);
        if record.repeat != 0 || self.timeline.total == 0 {
            return;
        }
        self.add_to_throughput(record);
        // Each request of a repeat has another entry, so sampling by the entry's line is even and reproducible.
        let is_sampled = low_discrepancy(record.entry) < self.sampled_share;
        if is_sampled {
            self.add_to_timeline(record);
        }
    }

    fn seconds_from_start(&self, time_ns: u64) -> f64 {
        time_ns.saturating_sub(self.start_ns) as f64 / 1e9
    }

    /// Returns the index of the throughput's step that contains a time.
    fn step_at(&self, time_ns: u64) -> usize {
        let step = (self.seconds_from_start(time_ns) / self.throughput.step_s) as usize;
        step.min(self.throughput.requests_per_s.len() - 1)
    }

    fn add_to_throughput(&mut self, record: &Record) {
        let step_s = self.throughput.step_s;
        let done_step = self.step_at(record.done_ns);
        if record.outcome == Outcome::Abandoned {
            self.throughput.abandoned_per_s[done_step] += 1.0 / step_s;
            return;
        }
        if record.outcome != Outcome::Ok {
            self.throughput.failed_per_s[done_step] += 1.0 / step_s;
            return;
        }
        self.throughput.requests_per_s[done_step] += 1.0 / step_s;

        // There is always at least one time.
        let times_ns = record.output_times_ns();
        let tokens_per_chunk = record.output_tokens.unwrap_or(0) as f64 / times_ns.len() as f64;
        for &time_ns in times_ns {
            let step = self.step_at(time_ns);
            self.throughput.output_tokens_per_s[step] += tokens_per_chunk / step_s;
        }
    }

    fn add_to_timeline(&mut self, record: &Record) {
        let rounded_seconds = |time_ns: u64| (self.seconds_from_start(time_ns) * 1e6).round() / 1e6;
        let succeeded = record.outcome == Outcome::Ok;
        let end_ns = match record.chunks_ns.last() {
            Some(&last_chunk_ns) if succeeded => last_chunk_ns,
            _ => record.done_ns,
        };
        let row = TimelineRow {
            due_s: rounded_seconds(record.due_ns),
            sent_s: record.sent_ns.map(rounded_seconds),
            first_token_s: record.first_token_ns().map(rounded_seconds),
            end_s: rounded_seconds(end_ns),
            outcome: record.outcome,
            input_tokens: record.input_tokens,
            output_tokens: record.output_tokens,
        };
        let position = self.timeline.rows.partition_point(|earlier| earlier.due_s <= row.due_s);
        self.timeline.rows.insert(position, row);
    }
}
