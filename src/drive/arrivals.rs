//! Computes when an open loop's requests are due, and keeps those times on a thread of its own.

use std::{thread, time::Duration};

use rand_distr::{Distribution, Gamma};
use tokio::{sync::mpsc, time::Instant};

use super::phase::{PhaseId, PhaseLimits};
use crate::{
    random::RandomStream,
    record::Phase,
    spec::{Arrival, Pace, Ramp},
};

/// The mean of this many random gaps is near enough to the true mean, and drawing more would delay the start.
const MAX_FITTED_GAPS: usize = 100_000;

#[derive(Clone, Copy)]
pub(crate) struct ScheduledArrival {
    /// The time from the start of the phase.
    pub offset: Duration,
    pub session: usize,
}

/// The arrivals of a phase, in order of time.
pub(crate) type ArrivalSchedule = Box<dyn Iterator<Item = ScheduledArrival> + Send>;

/// Returns the arrivals of all shards together. Those at a rate never end, and a closed loop has no schedule.
pub(crate) fn arrival_schedule(pace: Pace, seed: u64, id: PhaseId, limits: &PhaseLimits) -> Option<ArrivalSchedule> {
    match pace {
        Pace::Closed { .. } => None,
        Pace::Open { rate, arrival, .. } => Some(rate_schedule(rate, arrival, seed, id, limits)),
        Pace::Ramp { ramp, arrival, .. } => Some(match limits.duration {
            Some(duration) => ramp_schedule(rate_schedule(ramp.mean_rate(), arrival, seed, id, limits), ramp, duration),
            // Only a warm-up has no duration.
            None => rate_schedule(ramp.from.0, arrival, seed, id, limits),
        }),
        Pace::Trace { trace, .. } => Some(trace_schedule(&limits.timestamps_ms, trace.speed)),
    }
}

fn rate_schedule(rate: f64, arrival: Arrival, seed: u64, id: PhaseId, limits: &PhaseLimits) -> ArrivalSchedule {
    let stream_key = [id.repeat.into(), (id.phase == Phase::Measured).into()];
    let gaps = || unit_gaps(arrival, RandomStream::new(seed, "arrivals", &stream_key));
    // Left to chance, 100 Poisson arrivals miss their rate by 10%, and a search would report the wrong rate.
    // So the gaps are scaled by the mean of those that the phase will use.
    let count = gaps_in_phase(rate, limits).min(MAX_FITTED_GAPS);
    let mean_gap = gaps().take(count).sum::<f64>() / count as f64;
    let units_per_second = if mean_gap.is_normal() { rate * mean_gap } else { rate };
    accumulate_gaps(gaps(), units_per_second)
}

/// Moves each arrival of a schedule at the ramp's mean rate to the time by which the ramp has had as many.
fn ramp_schedule(at_mean_rate: ArrivalSchedule, ramp: Ramp, duration: Duration) -> ArrivalSchedule {
    let first_rate = ramp.from.0;
    let slope = (ramp.to.0 - first_rate) / duration.as_secs_f64();
    Box::new(at_mean_rate.map(move |arrival| {
        let earlier_arrivals = arrival.offset.as_secs_f64() * ramp.mean_rate();
        // This solves first_rate × t + slope × t² / 2 = earlier_arrivals, in a form that loses no digits.
        let rate = (first_rate * first_rate + 2.0 * slope * earlier_arrivals).sqrt();
        let offset_ns = earlier_arrivals / first_rate.midpoint(rate) * 1e9;
        ScheduledArrival { offset: Duration::from_nanos(offset_ns.round() as u64), ..arrival }
    }))
}

fn gaps_in_phase(rate: f64, limits: &PhaseLimits) -> usize {
    let between_entries = limits.entries.saturating_sub(1);
    match limits.duration {
        Some(duration) => between_entries.min((rate * duration.as_secs_f64()).ceil() as usize),
        None => between_entries,
    }
}

/// Draws gaps with a mean of 1. They are scaled afterwards, so that every rate sees the same pattern.
fn unit_gaps(arrival: Arrival, mut stream: RandomStream) -> impl Iterator<Item = f64> + Send {
    let gamma =
        arrival.gamma_shape().map(|shape| Gamma::new(shape, 1.0 / shape).expect("the schema keeps the shape positive"));
    std::iter::repeat_with(move || gamma.map_or(1.0, |gamma| gamma.sample(stream.rng())))
}

fn accumulate_gaps(gaps: impl Iterator<Item = f64> + Send + 'static, units_per_second: f64) -> ArrivalSchedule {
    let mut elapsed_units = 0.0;
    Box::new(gaps.enumerate().map(move |(session, gap)| {
        let offset_ns: f64 = elapsed_units / units_per_second * 1e9;
        elapsed_units += gap;
        ScheduledArrival { offset: Duration::from_nanos(offset_ns.round() as u64), session }
    }))
}

/// Returns the entries' own times, counted from the earliest and divided by `speed`.
pub(super) fn trace_schedule(timestamps_ms: &[f64], speed: f64) -> ArrivalSchedule {
    let mut sessions: Vec<(usize, f64)> = timestamps_ms.iter().copied().enumerate().collect();
    sessions.sort_by(|(_, left_ms), (_, right_ms)| left_ms.total_cmp(right_ms));
    let first_ms = sessions.first().map_or(0.0, |&(_, time_ms)| time_ms);
    Box::new(sessions.into_iter().map(move |(session, time_ms)| {
        let offset_ns = (time_ms - first_ms) / speed * 1e6;
        ScheduledArrival { offset: Duration::from_nanos(offset_ns.round() as u64), session }
    }))
}

/// An arrival whose time has come.
pub(crate) struct DueSession {
    pub due: Instant,
    pub session: usize,
}

/// Starts a schedule now, and sends each of its arrivals when it is due. Tests use one on tokio's paused clock.
pub(crate) type Pacer = fn(ArrivalSchedule) -> mpsc::UnboundedReceiver<DueSession>;

/// The pacer of real runs. It sleeps on a thread, because tokio's timers tick only every millisecond.
/// Its deadlines are absolute, so one late wake-up delays no later arrival.
pub(crate) fn pace_by_thread(schedule: ArrivalSchedule) -> mpsc::UnboundedReceiver<DueSession> {
    let (sender, receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let start = Instant::now();
        for ScheduledArrival { offset, session } in schedule {
            let due = start + offset;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if sender.send(DueSession { due, session }).is_err() {
                break;
            }
        }
    });
    receiver
}
