//! When an open loop's requests are due, and the thread that keeps those times.

use std::{thread, time::Duration};

use rand_distr::{Distribution, Gamma};
use tokio::{sync::mpsc, time::Instant};

use super::PhaseId;
use crate::{
    random::RandomStream,
    record::Phase,
    spec::{Arrival, Pace},
};

/// The mean of this many random gaps is near enough to the true one, and drawing more would delay the start.
const MOST_FITTED: usize = 100_000;

/// How much all machines together send in one phase.
#[derive(Clone, Default)]
pub(crate) struct PhaseLimits {
    pub entries: usize,
    /// No request falls due after this. Those in flight then are waited for.
    pub duration: Option<Duration>,
    /// Each entry's time in a trace, in milliseconds.
    pub timestamps: Vec<f64>,
}

/// That of all machines together. At a rate it has no end, and a closed loop has none.
pub(crate) fn schedule(pace: Pace, seed: u64, label: PhaseId, extent: &PhaseLimits) -> Option<ArrivalSchedule> {
    match pace {
        Pace::Closed { .. } => None,
        Pace::Open { rate, arrival, .. } => {
            let place = [label.repeat.into(), (label.phase == Phase::Measured).into()];
            let gaps = || gaps(arrival, RandomStream::new(seed, "arrivals", &place));
            // Left to chance, 100 Poisson arrivals miss their rate by 10%, and a search would report the wrong one.
            let in_time =
                extent.duration.map_or(usize::MAX, |duration| (rate * duration.as_secs_f64()).ceil() as usize);
            let fitted = extent.entries.saturating_sub(1).min(in_time).min(MOST_FITTED);
            let mean = Some(gaps().take(fitted).sum::<f64>() / fitted as f64).filter(|mean| mean.is_normal());
            let (per_second, mut elapsed) = (rate * mean.unwrap_or(1.0), 0.0);
            let due = move |gap| {
                let due = Duration::from_nanos((elapsed / per_second * 1e9_f64).round() as u64);
                elapsed += gap;
                due
            };
            Some(Box::new(gaps().map(due).zip(0..)))
        }
        Pace::Trace { trace, .. } => Some(timestamps(extent.timestamps.iter().copied(), trace.speed)),
    }
}

/// They have a mean of 1 and are scaled afterwards, so every rate sees the same pattern.
fn gaps(arrival: Arrival, mut stream: RandomStream) -> impl Iterator<Item = f64> + Send {
    let gamma =
        arrival.shape().map(|shape| Gamma::new(shape, 1.0 / shape).expect("the schema keeps the shape positive"));
    std::iter::repeat_with(move || gamma.map_or(1.0, |gamma| gamma.sample(stream.rng())))
}

/// Offsets from the start, in order, each with the index of its request.
pub(crate) type ArrivalSchedule = Box<dyn Iterator<Item = (Duration, usize)> + Send>;

/// The entries' own times, from the earliest.
pub(super) fn timestamps(milliseconds: impl Iterator<Item = f64>, speed: f64) -> ArrivalSchedule {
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
pub(crate) type Pacer = fn(ArrivalSchedule) -> mpsc::UnboundedReceiver<(Instant, usize)>;

/// tokio's timers tick at 1 ms, so a thread sleeps instead. Deadlines are absolute: a late wake-up moves no later one.
pub(crate) fn pace_by_thread(schedule: ArrivalSchedule) -> mpsc::UnboundedReceiver<(Instant, usize)> {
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
