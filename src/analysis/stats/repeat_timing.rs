//! Tracks when the measured requests of one repeat fell due, were sent and ended.

use super::{session_backlog::SessionLoad, time_series::TimeSeries};
use crate::{
    metric::ratio,
    record::{Outcome, Record},
    spec::Pace,
};

/// The timing of the measured requests of one repeat.
#[derive(Default)]
pub(crate) struct RepeatTiming {
    pub due: EventTimes,
    pub(super) sent: EventTimes,
    /// The same two for the requests that the schedule starts, which leaves out the later turns of sessions.
    pub(super) arrivals_due: EventTimes,
    pub(super) arrivals_sent: EventTimes,
    pub(super) sessions: SessionLoad,
    pub last_done_ns: u64,
    /// It leaves out the abandoned requests, whose end says nothing about the server's progress.
    pub(super) time_series: TimeSeries,
    abandoned: u64,
    /// The embedded engine's steps, each counted once. The sum is kept for each repeat, so that its rounding does not
    /// depend on whether the repeats were accumulated together or merged.
    pub(super) engine_steps: f64,
}

/// The number of events of one kind, and the times of the first and the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct EventTimes {
    pub first_ns: u64,
    last_ns: u64,
    pub count: u64,
}

impl EventTimes {
    fn add(&mut self, time_ns: u64) {
        self.first_ns = if self.count == 0 { time_ns } else { self.first_ns.min(time_ns) };
        self.last_ns = self.last_ns.max(time_ns);
        self.count += 1;
    }

    /// Returns the number of gaps between the events.
    pub(super) fn gaps(self) -> u64 {
        self.count.saturating_sub(1)
    }

    /// Returns the time from the first event to the last.
    pub(super) fn span_ns(self) -> f64 {
        (self.last_ns - self.first_ns) as f64
    }
}

impl RepeatTiming {
    pub(super) fn add(&mut self, record: &Record) {
        self.due.add(record.due_ns);
        if let Some(sent_ns) = record.sent_ns {
            self.sent.add(sent_ns);
        }
        if record.is_arrival() {
            self.add_arrival(record);
        }
        self.sessions.add(record);
        self.extend_to(record.done_ns);
        if record.outcome == Outcome::Abandoned {
            self.abandoned += 1;
            return;
        }
        self.time_series.add(record);
        if let Some(engine) = record.engine.filter(|_| record.error.is_none()) {
            self.engine_steps += engine.own_steps;
        }
    }

    /// Notes that the repeat lasted at least until this time.
    pub(super) fn extend_to(&mut self, time_ns: u64) {
        self.last_done_ns = self.last_done_ns.max(time_ns);
    }

    fn add_arrival(&mut self, record: &Record) {
        // A first turn may have a pause of its own, after the time that the schedule gave its session.
        let pause_ns = record.think_ns.unwrap_or(0);
        self.arrivals_due.add(record.due_ns.saturating_sub(pause_ns));
        if let Some(sent_ns) = record.sent_ns {
            self.arrivals_sent.add(sent_ns.saturating_sub(pause_ns));
        }
        if record.turn.is_some() {
            self.time_series.add_arrival(record);
        } else if record.outcome != Outcome::Abandoned {
            self.time_series.add_arrival(record);
            self.time_series.add_departure(record.done_ns);
        }
    }

    pub(super) fn add_session_end(&mut self, time_ns: u64) {
        self.time_series.add_departure(time_ns);
        self.sessions.first_turns.add_departure(time_ns);
    }

    /// Returns the share of the requests whose client stayed. It counts at least one, so that it is never zero.
    pub(super) fn staying_share(&self) -> f64 {
        (self.due.count - self.abandoned).max(1) as f64 / self.due.count.max(1) as f64
    }

    /// Returns the length of the repeat.
    ///
    /// In an open loop, each arrival accounts for one gap of the schedule, the last one too. Otherwise two quick
    /// requests that are a second apart would count as two a second.
    pub(super) fn duration_ns(&self, pace: Pace) -> f64 {
        let mean_gap_ns = ratio(self.arrivals_due.span_ns(), self.arrivals_due.gaps() as f64).unwrap_or(0.0);
        let gap_ns = match pace {
            Pace::Closed { .. } => 0.0,
            Pace::Open { rate, .. } => mean_gap_ns.max(1e9 / rate),
            Pace::Trace { .. } | Pace::Ramp { .. } => mean_gap_ns,
        };
        let elapsed_ns = self.last_done_ns.saturating_sub(self.due.first_ns) as f64;
        elapsed_ns.max(self.arrivals_due.count as f64 * gap_ns)
    }
}
