//! Counts the requests that met the SLO.

use super::Samples;
use crate::{record::Record, spec::Slo};

/// Beyond this share of undecided requests, the share of good ones is not known.
const MOST_UNDECIDED: f64 = 0.05;

pub(super) struct SloCounts {
    slo: Slo,
    /// In an open loop, times count from when a request was due.
    is_open: bool,
    good: u64,
    /// Requests that broke no limit, but whose reply gave no time for one of the limits.
    pub undecided: u64,
    /// For each request that broke a limit, by how many nanoseconds it was late.
    misses: Samples,
}

impl SloCounts {
    pub fn new(slo: Slo, is_open: bool) -> Self {
        Self { slo, is_open, good: 0, undecided: 0, misses: Samples::default() }
    }

    pub fn add_success(&mut self, record: &Record) {
        let start = record.sent_ns.filter(|_| !self.is_open).unwrap_or(record.due_ns);
        let latency = record.last_token_ns().saturating_sub(start);
        let excess = |time: u64, limit_ms: f64| time as f64 - limit_ms * 1e6;
        // Each limit gives the time by which it was passed, or `None` if the reply does not show that.
        let ttft = self.slo.ttft_ms.map(|limit| match record.first_token_ns() {
            Some(first) => Some(excess(first.saturating_sub(start), limit)),
            None => Some(excess(latency, limit)).filter(|&late| late <= 0.0),
        });
        let tpot = self.slo.tpot_ms.map(|limit| match record.tpot_ns().zip(record.decoding()) {
            Some((tpot, window)) => Some(excess(tpot, limit) * window.tokens as f64),
            // A single token has no gap that could be too long.
            None => (record.visible_tokens() <= 1).then_some(0.0),
        });
        let limits = [ttft, tpot, self.slo.latency_ms.map(|limit| Some(excess(latency, limit)))];
        let worst = limits.into_iter().flatten().flatten().fold(0.0, f64::max);
        if worst > 0.0 {
            self.misses.add(worst as u64);
        } else if limits.contains(&Some(None)) {
            self.undecided += 1;
        } else {
            self.good += 1;
        }
    }

    /// The number of good requests, unless too many of the `attempted` ones are undecided.
    pub fn good(&self, attempted: u64) -> Option<u64> {
        (self.undecided as f64 <= MOST_UNDECIDED * attempted as f64).then_some(self.good)
    }

    /// The most requests that can have been good, if up to `delayed` of them were made up to `delay_ms` late.
    pub fn most_good(&self, delayed: u64, delay_ms: f64) -> u64 {
        let near_misses = self.misses.values().into_iter().filter(|&(late, _)| late as f64 <= delay_ms * 1e6);
        self.good + self.undecided + near_misses.map(|(_, count)| count).sum::<u64>().min(delayed)
    }
}
