//! Works out how long the load of a point takes, as far as its durations, rates and timestamps say.

use std::{fmt, iter::Sum, time::Duration};

use serde::Serialize;

use crate::{
    run::plan::{PlannedCase, RunPlan},
    spec::{Pace, Spec},
};

/// The time in which requests are sent. It leaves out start-up and the wait for each case's last replies.
#[derive(Clone, Copy, Serialize)]
pub(super) struct TimeEstimate {
    /// The time that durations, rates and timestamps fix, whatever the server does.
    known_s: f64,
    /// The longest that it can take. It is `None` if only the server's speed limits some phase.
    at_most_s: Option<f64>,
}

impl TimeEstimate {
    const NONE: Self = Self::fixed(0.0);
    const SERVER_PACED: Self = Self { known_s: 0.0, at_most_s: None };

    const fn fixed(seconds: f64) -> Self {
        Self { known_s: seconds, at_most_s: Some(seconds) }
    }

    pub fn of_point(spec: &Spec, plan: &RunPlan) -> Self {
        let load = &spec.settings().load;
        let of_case = |(index, case): (usize, &PlannedCase)| {
            let whole: Self = [warmup(case), measured(case)].into_iter().sum();
            let once = match index {
                0 => whole,
                _ if load.search.is_some() => later_search_step(case),
                _ if load.stop_when_saturated => Self { known_s: 0.0, ..whole },
                _ => whole,
            };
            let of_repeats = |repeats: u32| once.times(f64::from(repeats) * spec.variants.len() as f64);
            Self { at_most_s: of_repeats(case.load.max_repeats()).at_most_s, ..of_repeats(case.load.repeats) }
        };
        plan.cases.iter().enumerate().map(of_case).sum()
    }

    fn times(self, count: f64) -> Self {
        Self { known_s: self.known_s * count, at_most_s: self.at_most_s.map(|seconds| seconds * count) }
    }
}

/// The server's answers decide whether a search takes this step, and at which load.
fn later_search_step(case: &PlannedCase) -> TimeEstimate {
    TimeEstimate { known_s: 0.0, at_most_s: case.load.duration_s.filter(|_| case.load.warmup == 0) }
}

fn warmup(case: &PlannedCase) -> TimeEstimate {
    match case.load.pace {
        _ if case.load.warmup == 0 => TimeEstimate::NONE,
        Pace::Open { rate, .. } => on_schedule(case, case.load.warmup as f64 / rate),
        Pace::Ramp { ramp, .. } => on_schedule(case, case.load.warmup as f64 / ramp.from.0),
        Pace::Closed { .. } | Pace::Trace { .. } => TimeEstimate::SERVER_PACED,
    }
}

fn measured(case: &PlannedCase) -> TimeEstimate {
    let duration_s = case.load.duration_s;
    if let Some(arrivals) = &case.preview.arrivals {
        return on_schedule(case, arrivals.span_s);
    }
    if let Pace::Open { rate, .. } = case.load.pace {
        let all_entries_s = case.entries as f64 / rate;
        return on_schedule(case, all_entries_s.min(duration_s.unwrap_or(f64::INFINITY)));
    }
    match duration_s {
        Some(duration_s) if case.load.pace.is_open_loop() => on_schedule(case, duration_s),
        Some(duration_s) if case.load.requests.is_none() => TimeEstimate::fixed(duration_s),
        _ => TimeEstimate { known_s: 0.0, at_most_s: duration_s },
    }
}

/// Returns the time of an open loop whose last entry is due after `seconds`.
fn on_schedule(case: &PlannedCase, seconds: f64) -> TimeEstimate {
    // Later turns of a session, and requests behind `max_concurrency`, wait for the server's replies.
    let waits_for_server = case.load.counts_sessions || case.load.pace.max_in_flight().is_some();
    TimeEstimate { known_s: seconds, at_most_s: (!waits_for_server).then_some(seconds) }
}

impl Sum for TimeEstimate {
    fn sum<I: Iterator<Item = Self>>(estimates: I) -> Self {
        estimates.fold(Self::NONE, |total, next| Self {
            known_s: total.known_s + next.known_s,
            at_most_s: total.at_most_s.zip(next.at_most_s).map(|(total_s, next_s)| total_s + next_s),
        })
    }
}

impl fmt::Display for TimeEstimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let known = format_seconds(self.known_s);
        match self.at_most_s {
            Some(at_most_s) if at_most_s <= self.known_s => write!(out, "about {known}"),
            Some(at_most_s) if self.known_s == 0.0 => write!(out, "up to {}", format_seconds(at_most_s)),
            Some(at_most_s) => write!(out, "{known} to {}", format_seconds(at_most_s)),
            None if self.known_s == 0.0 => out.write_str("as long as the server takes"),
            None => write!(out, "{known}, and more that depends on the server"),
        }
    }
}

/// Formats a time such as `2m 30s`, rounded up to a whole second.
fn format_seconds(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds.ceil() as u64)).to_string()
}
