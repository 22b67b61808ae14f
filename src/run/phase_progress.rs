//! Shows the running TTFT, throughput and failures of a phase. It works on the recorder's thread, from its records.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::{
    progress::Task,
    record::{Outcome, Record},
    report::format_number,
};

/// The figures are worked out at most this often.
const UPDATE_INTERVAL: Duration = Duration::from_millis(250);
const SIGNIFICANT_DIGITS: u8 = 3;

/// The progress of one phase, which ends when this is dropped.
pub(super) struct PhaseProgress {
    task: Box<dyn Task>,
    figures: RunningFigures,
    updated_at: Option<Instant>,
}

impl PhaseProgress {
    pub fn new(task: Box<dyn Task>) -> Self {
        Self { task, figures: RunningFigures::new(), updated_at: None }
    }

    pub fn add(&mut self, record: &Record) {
        self.figures.add(record);
        if self.updated_at.is_none_or(|time| time.elapsed() >= UPDATE_INTERVAL) {
            self.task.set_status(&self.figures.describe());
            self.updated_at = Some(Instant::now());
        }
        self.task.advance(1);
    }
}

impl Drop for PhaseProgress {
    fn drop(&mut self) {
        if self.updated_at.is_some() {
            self.task.set_status(&self.figures.describe());
        }
    }
}

/// The figures of the requests that have ended so far.
struct RunningFigures {
    ttft_ns: Histogram<u64>,
    succeeded: u64,
    failed: u64,
    /// This is `None` once a reply's tokens were not counted.
    output_tokens: Option<u64>,
    first_due_ns: u64,
    last_done_ns: u64,
}

impl RunningFigures {
    fn new() -> Self {
        let ttft_ns = Histogram::new(SIGNIFICANT_DIGITS).expect("the number of digits is valid");
        Self { ttft_ns, succeeded: 0, failed: 0, output_tokens: Some(0), first_due_ns: u64::MAX, last_done_ns: 0 }
    }

    fn add(&mut self, record: &Record) {
        match record.outcome {
            Outcome::Ok => self.add_success(record),
            Outcome::Failed => self.failed += 1,
            _ => return,
        }
        self.first_due_ns = self.first_due_ns.min(record.due_ns);
        self.last_done_ns = self.last_done_ns.max(record.done_ns);
    }

    fn add_success(&mut self, record: &Record) {
        self.succeeded += 1;
        self.output_tokens = self.output_tokens.zip(record.output_tokens).map(|(sum, more)| sum.saturating_add(more));
        if let Some((sent_ns, first_token_ns)) = record.sent_ns.zip(record.first_token_ns()) {
            // The histogram grows to hold any time that a request can take.
            self.ttft_ns.record(first_token_ns.saturating_sub(sent_ns)).ok();
        }
    }

    /// Returns a text such as `TTFT p50 12.3 ms, 340 tok/s, 0 failed`.
    fn describe(&self) -> String {
        let mut parts = Vec::new();
        if !self.ttft_ns.is_empty() {
            parts.push(format!("TTFT p50 {} ms", format_number(self.ttft_ns.value_at_quantile(0.5) as f64 / 1e6)));
        }
        let seconds = self.last_done_ns.saturating_sub(self.first_due_ns) as f64 / 1e9;
        if self.succeeded > 0 && seconds > 0.0 {
            parts.push(match self.output_tokens {
                Some(tokens) if tokens > 0 => format!("{} tok/s", format_number(tokens as f64 / seconds)),
                _ => format!("{} requests/s", format_number(self.succeeded as f64 / seconds)),
            });
        }
        parts.push(format!("{} failed", self.failed));
        parts.join(", ")
    }
}
