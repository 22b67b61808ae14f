//! Counts the requests that met the SLO.

use std::sync::Arc;

use super::samples::Samples;
use crate::{
    record::Record,
    spec::{ClassSlos, Pace, Slo},
};

/// If more than this share of the requests is undecided, the number of good ones is unknown.
const MAX_UNDECIDED_SHARE: f64 = 0.05;
/// The keys of an SLO, in the order in which a request is held to them.
const LIMIT_NAMES: [&str; 4] = ["ttft_ms", "tpot_ms", "itl_ms", "latency_ms"];

/// The limits that each request of a run is held to.
#[derive(Clone)]
pub(super) struct SloRules {
    /// The spec's `slo`. Without one it has no limits, so a request is good if it succeeds.
    default: Slo,
    by_class: Arc<ClassSlos>,
}

impl SloRules {
    /// Returns `None` if neither the spec nor any class has an SLO.
    pub fn new(slo: Option<Slo>, class_slos: &ClassSlos) -> Option<Self> {
        let has_any = slo.is_some() || !class_slos.is_empty();
        has_any.then(|| Self { default: slo.unwrap_or_default(), by_class: Arc::new(class_slos.clone()) })
    }

    fn for_record(&self, record: &Record) -> Slo {
        *record.class.as_ref().and_then(|class| self.by_class.get(class)).unwrap_or(&self.default)
    }

    /// Holds a successful request to its limits.
    pub fn judge(&self, record: &Record, pace: Pace) -> SloOutcome {
        // In an open loop, times count from when the request was due.
        let start_ns = if pace.is_open_loop() { record.due_ns } else { record.sent_ns.unwrap_or(record.due_ns) };
        let slo = self.for_record(record);
        let checks = [
            slo.ttft_ms.map(|limit_ms| check_ttft(record, start_ns, limit_ms)),
            slo.tpot_ms.map(|limit_ms| check_tpot(record, limit_ms)),
            slo.itl_ms.map(|limit_ms| check_itl(record, limit_ms)),
            slo.latency_ms.map(|limit_ms| check_latency(record, start_ns, limit_ms)),
        ];

        let mut worst_excess_ns = 0.0f64;
        let mut is_undecided = false;
        for check in checks.into_iter().flatten() {
            match check {
                LimitCheck::Excess(excess) => worst_excess_ns = worst_excess_ns.max(excess),
                LimitCheck::Undecided => is_undecided = true,
            }
        }
        if worst_excess_ns > 0.0 {
            let missed = checks.map(|check| matches!(check, Some(LimitCheck::Excess(excess)) if excess > 0.0));
            SloOutcome::Late { by_ns: worst_excess_ns as u64, missed }
        } else if is_undecided {
            SloOutcome::Undecided
        } else {
            SloOutcome::Good
        }
    }
}

/// How a successful request did against all its limits.
#[derive(Clone, Copy)]
pub(super) enum SloOutcome {
    Good,
    Undecided,
    /// `missed` says for each of [`LIMIT_NAMES`] whether the request broke it.
    Late {
        by_ns: u64,
        missed: [bool; LIMIT_NAMES.len()],
    },
}

/// The successful requests of a group, counted by whether they met the SLO.
#[derive(Clone)]
pub(crate) struct SloCounts {
    rules: SloRules,
    pace: Pace,
    good: u64,
    /// The requests that broke no limit, but whose reply gave no time to check against one of the limits.
    pub undecided: u64,
    /// For each request that broke a limit, the nanoseconds by which it was late.
    lateness: Samples,
    /// The requests that broke each of [`LIMIT_NAMES`].
    misses: [u64; LIMIT_NAMES.len()],
}

/// How a request did against one limit of the SLO.
#[derive(Clone, Copy)]
enum LimitCheck {
    /// The request was over the limit by this many nanoseconds. It met the limit if the number is not positive.
    Excess(f64),
    /// The reply does not show the time that the limit applies to.
    Undecided,
}

fn excess_ns(time_ns: u64, limit_ms: f64) -> f64 {
    time_ns as f64 - limit_ms * 1e6
}

fn check_latency(record: &Record, start_ns: u64, limit_ms: f64) -> LimitCheck {
    LimitCheck::Excess(excess_ns(record.last_token_ns().saturating_sub(start_ns), limit_ms))
}

fn check_ttft(record: &Record, start_ns: u64, limit_ms: f64) -> LimitCheck {
    if let Some(first_token_ns) = record.first_token_ns() {
        return LimitCheck::Excess(excess_ns(first_token_ns.saturating_sub(start_ns), limit_ms));
    }
    // A reply without a first token has still met the limit if all of it arrived in time.
    match check_latency(record, start_ns, limit_ms) {
        LimitCheck::Excess(excess) if excess <= 0.0 => LimitCheck::Excess(excess),
        _ => LimitCheck::Undecided,
    }
}

fn check_tpot(record: &Record, limit_ms: f64) -> LimitCheck {
    match (record.tpot_ns(), record.tpot_window()) {
        (Some(tpot_ns), Some(window)) => LimitCheck::Excess(excess_ns(tpot_ns, limit_ms) * window.tokens as f64),
        _ if is_single_token(record) => LimitCheck::Excess(0.0),
        _ => LimitCheck::Undecided,
    }
}

fn check_itl(record: &Record, limit_ms: f64) -> LimitCheck {
    let gaps_ns = record.chunks_ns.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
    let excess = excess_ns(gaps_ns.max().unwrap_or(0), limit_ms);
    // A reply that was buffered, or came whole, has no TPOT. Its lack of gaps says nothing about how it was generated.
    let shows_its_gaps = record.tpot_ns().is_some_and(|tpot_ns| tpot_ns > 0) || is_single_token(record);
    if excess > 0.0 || shows_its_gaps { LimitCheck::Excess(excess) } else { LimitCheck::Undecided }
}

/// A single token has no gap that could be too long.
fn is_single_token(record: &Record) -> bool {
    record.visible_tokens() <= 1 && !record.has_uncounted_output()
}

impl SloCounts {
    pub(super) fn new(rules: SloRules, pace: Pace, empty: &Samples) -> Self {
        Self { rules, pace, good: 0, undecided: 0, lateness: empty.clone(), misses: Default::default() }
    }

    pub(super) fn add_success(&mut self, record: &Record) {
        match self.rules.judge(record, self.pace) {
            SloOutcome::Good => self.good += 1,
            SloOutcome::Undecided => self.undecided += 1,
            SloOutcome::Late { by_ns, missed } => {
                self.lateness.add(by_ns);
                self.add_misses(missed.map(u64::from));
            }
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.good += other.good;
        self.undecided += other.undecided;
        self.lateness.merge(other.lateness);
        self.add_misses(other.misses);
    }

    fn add_misses(&mut self, misses: [u64; LIMIT_NAMES.len()]) {
        for (count, more) in self.misses.iter_mut().zip(misses) {
            *count += more;
        }
    }

    /// Returns the name of each limit that was broken, with the number of requests that broke it.
    pub fn misses_by_limit(&self) -> impl Iterator<Item = (&'static str, u64)> {
        LIMIT_NAMES.into_iter().zip(self.misses).filter(|&(_, count)| count > 0)
    }

    /// Returns the number of good requests, unless too many of the `attempted` ones are undecided.
    pub fn good_requests(&self, attempted: u64) -> Option<u64> {
        (self.undecided as f64 <= MAX_UNDECIDED_SHARE * attempted as f64).then_some(self.good)
    }

    /// Returns the most requests that can have been good, if the client delayed up to `delayed_requests` of them by up
    /// to `delay_ms`.
    pub fn max_good_requests(&self, delayed_requests: u64, delay_ms: f64) -> u64 {
        let near_misses = self.lateness.values().into_iter().filter(|&(late_ns, _)| late_ns as f64 <= delay_ms * 1e6);
        let near_miss_count: u64 = near_misses.map(|(_, count)| count).sum();
        self.good + self.undecided + near_miss_count.min(delayed_requests)
    }
}
