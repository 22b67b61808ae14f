//! Decides whether the server kept up with a rate of sessions.
//!
//! A session waits for each reply, so an overloaded server gets no more turns than it can serve, and later turns are
//! slower anyway for their longer prompts. Only the first turns are alike and come on a schedule, so they are compared.

use super::{
    backlog::{ALLOWED_GROWTH, Backlog, CHANCE_DEVIATIONS, Deciles, MIN_LATENCIES, MIN_REQUESTS},
    time_series::TimeSeries,
};
use crate::{metric::ratio, record::Record};

/// What the sessions of one repeat show about the server's backlog.
#[derive(Default)]
pub(super) struct SessionLoad {
    /// The first turns, and the start and the end of each session.
    pub first_turns: TimeSeries,
    sessions: u64,
    planned_turns: u64,
    later_turns: u64,
    think_ns: u64,
}

impl SessionLoad {
    pub fn add(&mut self, record: &Record) {
        if record.turn == Some(1) {
            self.sessions += 1;
            self.planned_turns += u64::from(record.session_turns.unwrap_or(1));
            self.first_turns.add(record);
            self.first_turns.add_arrival(record);
        } else if record.turn.is_some() {
            self.later_turns += 1;
            self.think_ns = self.think_ns.saturating_add(record.think_ns.unwrap_or(0));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sessions == 0
    }

    /// Judges a repeat whose arrivals lasted for `duration_s`. `output_tokens` is the mean length of the outputs.
    pub fn assess(&self, duration_s: f64, output_tokens: f64) -> Backlog {
        let deciles = Deciles { series: &self.first_turns, requests: self.sessions };
        let rate = self.sessions as f64 / duration_s;
        let turns = self.planned_turns as f64 / self.sessions as f64;

        // The load is fully applied only once the first sessions have ended.
        let first_requests = deciles.successes(0, 1).or(deciles.successes(0, 10));
        let unloaded_latency_s = first_requests.map_or(0.0, |first| first.min_latency_s(output_tokens));
        // If no later turn was sent, the pauses are longer than the repeat.
        let think_s = ratio(self.think_ns as f64 / 1e9, self.later_turns as f64).unwrap_or(duration_s);
        let session_s = turns * unloaded_latency_s + (turns - 1.0) * think_s;
        let is_long_enough = self.sessions >= MIN_REQUESTS && duration_s >= MIN_LATENCIES * session_s;
        let early = deciles.successes(3, 5);
        let late = deciles.successes(9, 10).or(deciles.successes(7, 10));
        let (Some(early), Some(late), true) = (early, late, is_long_enough) else {
            return Backlog::Unknown { needed_s: (MIN_LATENCIES * session_s).max(MIN_REQUESTS as f64 / rate) };
        };

        // A session passes through the queue once for each turn, so each turn shows only a part of the growth.
        let early_latency_s = early.mean_latency_s(output_tokens);
        let latency_growth_s = late.min_latency_s(output_tokens) - early_latency_s;
        let early_spread_s = early_latency_s - early.min_latency_s(output_tokens);
        let latency_noise_s = 2.0 * early_spread_s / (late.succeeded as f64).sqrt();
        let has_latency_grown = latency_growth_s > ALLOWED_GROWTH * duration_s / turns + latency_noise_s;

        let mean_live = |from, to| self.first_turns.mean_live(deciles.bin(from)..=deciles.bin(to));
        let early_live = mean_live(3, 5);
        let live_growth = mean_live(8, 10) - early_live;
        // The count is about Poisson, and a fifth of the repeat holds one independent sample for each session's length.
        let variance = 2.0 * early_live.max(1.0) * (5.0 * early_live / self.sessions as f64).min(1.0);
        let has_live_grown = live_growth > ALLOWED_GROWTH * self.sessions as f64 + CHANCE_DEVIATIONS * variance.sqrt();

        if has_latency_grown || has_live_grown {
            Backlog::Growing { growth_ms: 1e3 * (latency_growth_s * turns).max(live_growth / rate) }
        } else {
            Backlog::Stable
        }
    }
}
