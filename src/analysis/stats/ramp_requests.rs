//! Keeps when each request of a ramp fell due and whether it met the SLO, to show at which rate the SLO broke.
//!
//! A record does not say when its repeat began, so its rate is known only once all records have been seen.

use std::collections::BTreeMap;

use super::{
    repeat_timing::RepeatTiming,
    slo::{SloOutcome, SloRules},
};
use crate::{
    analysis::format::{CaseLoad, RampPart},
    record::Record,
    spec::{Pace, Ramp},
};

const MAX_PARTS: usize = 20;
/// With this many requests in a part, a single slow one does not break the SLO.
const MIN_REQUESTS_PER_PART: usize = 20;

/// The measured requests of a ramp that has an SLO.
pub(super) struct RampRequests {
    pace: Pace,
    ramp: Ramp,
    duration_s: f64,
    rules: SloRules,
    requests: Vec<RampRequest>,
}

struct RampRequest {
    repeat: u32,
    due_ns: u64,
    result: RequestResult,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RequestResult {
    Good,
    Undecided,
    Missed,
}

impl RampRequests {
    /// Returns `None` for any other load, and without an SLO.
    pub fn new(load: &CaseLoad, rules: Option<SloRules>) -> Option<Self> {
        let Pace::Ramp { ramp, .. } = load.pace else { return None };
        Some(Self { pace: load.pace, ramp, duration_s: load.duration_s?, rules: rules?, requests: Vec::new() })
    }

    pub fn add(&mut self, record: &Record) {
        // A request that `request.cancel` chose ends in time only if it is quick, so it is no fair sample.
        if record.abandon_after_ns.is_some() {
            return;
        }
        let outcome = record.error.is_none().then(|| self.rules.judge(record, self.pace));
        let result = match outcome {
            Some(SloOutcome::Good) => RequestResult::Good,
            Some(SloOutcome::Undecided) => RequestResult::Undecided,
            Some(SloOutcome::Late { .. }) | None => RequestResult::Missed,
        };
        self.requests.push(RampRequest { repeat: record.repeat, due_ns: record.due_ns, result });
    }

    pub fn merge(&mut self, later: Self) {
        self.requests.extend(later.requests);
    }

    /// Sorts the requests of all repeats by the rate at which they fell due, and cuts them into equal parts.
    pub fn parts(&self, repeats: &BTreeMap<u32, RepeatTiming>) -> Vec<RampPart> {
        let mut by_elapsed_ns = Vec::with_capacity(self.requests.len());
        for request in &self.requests {
            let start_ns = repeats.get(&request.repeat).map_or(0, |timing| timing.arrivals_due.first_ns);
            by_elapsed_ns.push((request.due_ns.saturating_sub(start_ns), request.result));
        }
        by_elapsed_ns.sort_unstable();

        let total = by_elapsed_ns.len();
        let part_count = (total / MIN_REQUESTS_PER_PART).clamp(1, MAX_PARTS).min(total);
        let rate_at = |elapsed_ns: u64| self.ramp.rate_after(elapsed_ns as f64 / 1e9 / self.duration_s);
        let part = |index: usize| {
            let requests = &by_elapsed_ns[index * total / part_count..(index + 1) * total / part_count];
            let count_of = |wanted| requests.iter().filter(|(_, result)| *result == wanted).count() as u64;
            RampPart {
                from_rate: rate_at(requests[0].0),
                to_rate: rate_at(requests[requests.len() - 1].0),
                requests: requests.len() as u64,
                good: count_of(RequestResult::Good),
                missed: count_of(RequestResult::Missed),
            }
        };
        (0..part_count).map(part).collect()
    }
}
