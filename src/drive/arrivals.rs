//! When an open loop's requests are due, and the thread that keeps those times.

use std::{thread, time::Duration};

use rand_distr::{Distribution, Gamma};
use tokio::{sync::mpsc, time::Instant};

use super::Label;
use crate::{
    random::Stream,
    record::Phase,
    spec::{Arrival, Pace},
};

/// That of all machines together. At a rate it has no end, and a closed loop has none.
pub(crate) fn schedule(pace: Pace, seed: u64, label: Label, milliseconds: &[f64]) -> Option<Schedule> {
    match pace {
        Pace::Closed { .. } => None,
        Pace::Open { rate, arrival, .. } => {
            let stream = Stream::new(seed, "arrivals", &[label.repeat.into(), (label.phase == Phase::Measured).into()]);
            Some(Box::new(offsets(rate, arrival, stream).zip(0..)))
        }
        Pace::Trace { trace, .. } => Some(timestamps(milliseconds.iter().copied(), trace.speed)),
    }
}

/// Offsets from the first request, without end.
pub(super) fn offsets(rate: f64, arrival: Arrival, mut stream: Stream) -> impl Iterator<Item = Duration> + Send {
    // Gaps have a mean of 1 and are scaled afterwards, so every rate sees the same pattern.
    let gaps =
        arrival.shape().map(|shape| Gamma::new(shape, 1.0 / shape).expect("the schema keeps the shape positive"));
    let mut elapsed = 0.0;
    std::iter::repeat_with(move || {
        let due = Duration::from_nanos((elapsed / rate * 1e9_f64).round() as u64);
        elapsed += gaps.map_or(1.0, |gaps| gaps.sample(stream.rng()));
        due
    })
}

/// Offsets from the start, in order, each with the index of its request.
pub(crate) type Schedule = Box<dyn Iterator<Item = (Duration, usize)> + Send>;

/// The entries' own times, from the earliest.
pub(super) fn timestamps(milliseconds: impl Iterator<Item = f64>, speed: f64) -> Schedule {
    let mut times: Vec<(f64, usize)> = milliseconds.zip(0..).collect();
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    let first = times.first().map_or(0.0, |first| first.0);
    Box::new(
        times
            .into_iter()
            .map(move |(time, index)| (Duration::from_nanos(((time - first) / speed * 1e6).round() as u64), index)),
    )
}

/// Gives out each due time of a schedule, which starts now, when it comes.
pub(crate) type Pacer = fn(Schedule) -> mpsc::UnboundedReceiver<(Instant, usize)>;

/// tokio's timers tick at 1 ms, so a thread sleeps instead. Deadlines are absolute: a late wake-up moves no later one.
pub(crate) fn pace_by_thread(schedule: Schedule) -> mpsc::UnboundedReceiver<(Instant, usize)> {
    let (sender, receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let start = Instant::now();
        for (due, index) in schedule.map(|(offset, index)| (start + offset, index)) {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if sender.send((due, index)).is_err() {
                break;
            }
        }
    });
    receiver
}
