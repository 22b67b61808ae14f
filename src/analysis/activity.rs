//! The course of a case's first repeat, in a bounded size: a sample of its requests, and its throughput over time.

use serde::Serialize;

use super::MetricsAccumulator;
use crate::record::{Outcome, Phase, Record};

const GOLDEN: f64 = 0.618_033_988_749_895;
const MOST_STEPS: u64 = 100;
/// With fewer requests than this to a step, a rate shows only where the steps happen to fall.
const REQUESTS_A_STEP: u64 = 4;

#[derive(Default, Serialize)]
pub(crate) struct Activity {
    timeline: Timeline,
    throughput: Throughput,
    #[serde(skip)]
    start: u64,
    /// The share of the requests that the timeline has.
    #[serde(skip)]
    sampled: f64,
}

/// Due, sent, first output and end, in seconds from the start; whether it succeeded; prompt and output tokens.
type RequestTimes = (f64, Option<f64>, Option<f64>, f64, u8, u64, Option<u64>);

#[derive(Default, Serialize)]
struct Timeline {
    total: u64,
    rows: Vec<RequestTimes>,
}

#[derive(Default, Serialize)]
struct Throughput {
    step_s: f64,
    output_tokens_per_s: Vec<f64>,
    requests_per_s: Vec<f64>,
    failed_per_s: Vec<f64>,
}

impl Activity {
    /// For records that `tally` has seen already, with a timeline of about `rows` at most.
    pub fn new(tally: &MetricsAccumulator, rows: u64) -> Self {
        let Some(window) = tally.windows.get(&0) else { return Self::default() };
        let (start, total) = (window.due.first, window.due.count);
        let steps = (total / REQUESTS_A_STEP).clamp(1, MOST_STEPS) as usize;
        let zeros = || vec![0.0; steps];
        Self {
            timeline: Timeline { total, rows: Vec::new() },
            throughput: Throughput {
                step_s: window.last_done.saturating_sub(start).max(1) as f64 / 1e9 / steps as f64,
                output_tokens_per_s: zeros(),
                requests_per_s: zeros(),
                failed_per_s: zeros(),
            },
            start,
            sampled: rows as f64 / total as f64,
        }
    }

    pub fn add(&mut self, record: &Record) {
        let is_counted = record.phase == Phase::Measured && record.outcome != Outcome::Cancelled;
        if !is_counted || record.repeat != 0 || self.timeline.total == 0 {
            return;
        }
        let (start, is_ok) = (self.start, record.outcome == Outcome::Ok);
        let seconds = |time: u64| time.saturating_sub(start) as f64 / 1e9;
        let Throughput { step_s, output_tokens_per_s, requests_per_s, failed_per_s } = &mut self.throughput;
        let add = |rates: &mut [f64], time: u64, work: f64| {
            rates[((seconds(time) / *step_s) as usize).min(rates.len() - 1)] += work / *step_s;
        };
        add(if is_ok { requests_per_s } else { failed_per_s }, record.done_ns, 1.0);
        let times = if record.chunks_ns.is_empty() { &[record.done_ns][..] } else { &record.chunks_ns };
        if let Some(tokens) = record.output_tokens.filter(|_| is_ok) {
            times.iter().for_each(|&time| add(output_tokens_per_s, time, tokens as f64 / times.len() as f64));
        }

        // Multiples of the golden ratio spread evenly, and fall in step with no period of a workload.
        if (record.entry as f64 * GOLDEN).fract() < self.sampled {
            let rounded = |time: u64| (seconds(time) * 1e6).round() / 1e6;
            let first = record.chunks_ns.first().copied().filter(|_| record.streamed);
            let end = times.last().copied().filter(|_| is_ok).unwrap_or(record.done_ns);
            let (due, sent) = (rounded(record.due_ns), record.sent_ns.map(rounded));
            let row =
                (due, sent, first.map(rounded), rounded(end), is_ok.into(), record.input_tokens, record.output_tokens);
            let rows = &mut self.timeline.rows;
            rows.insert(rows.partition_point(|earlier| earlier.0 <= due), row);
        }
    }
}
