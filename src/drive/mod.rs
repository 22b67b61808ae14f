//! The closed and the open loop.

mod arrivals;
mod interrupt;
#[cfg(test)]
mod tests;
mod trace;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
};

use tokio::{task::JoinSet, time::Instant};

pub use self::interrupt::Interrupt;
pub(crate) use self::{
    arrivals::{Pacer, pace_by_thread},
    trace::{Label, Trace},
};
use crate::{
    random::Stream,
    record::Phase,
    spec::{Pace, Timeouts},
    target::Target,
};

pub(crate) struct Driver<T> {
    pub target: T,
    pub timeouts: Timeouts,
    pub seed: u64,
    pub interrupt: Interrupt,
    pub pacer: Pacer,
}

/// One phase of one case.
struct Leg<T> {
    driver: Arc<Driver<T>>,
    label: Label,
    traces: mpsc::Sender<Trace>,
}

impl<T: Target> Driver<T> {
    /// Sends `entries` at `pace`, and returns when the last has ended.
    pub async fn drive(self: &Arc<Self>, pace: Pace, entries: Range<usize>, label: Label, traces: mpsc::Sender<Trace>) {
        let leg = Arc::new(Leg { driver: self.clone(), label, traces });
        let mut tasks = JoinSet::new();
        match pace {
            Pace::Closed { concurrency } => leg.closed_loop(concurrency as usize, entries, &mut tasks),
            Pace::Open { rate, arrival, max_concurrency } => {
                let stream =
                    Stream::new(self.seed, "arrivals", &[label.repeat.into(), (label.phase == Phase::Measured).into()]);
                let schedule = Box::new(arrivals::offsets(rate, arrival, stream).take(entries.len()));
                let most = max_concurrency.map_or(usize::MAX, |most| most as usize);
                tokio::select! {
                    biased;
                    () = self.interrupt.requested() => {}
                    () = leg.open_loop(schedule, most, entries, &mut tasks) => {}
                }
            }
        }
        tasks.join_all().await;
    }
}

impl<T: Target> Leg<T> {
    /// A request is due when its stream becomes free.
    fn closed_loop(self: &Arc<Self>, streams: usize, entries: Range<usize>, tasks: &mut JoinSet<()>) {
        let (next, start) = (Arc::new(AtomicUsize::new(entries.start)), Instant::now());
        for _ in 0..streams.min(entries.len()) {
            let (leg, next) = (self.clone(), next.clone());
            tasks.spawn(async move {
                let mut due = start;
                while !leg.driver.interrupt.is_requested() {
                    match next.fetch_add(1, Relaxed) {
                        entry if entry < entries.end => leg.exchange(entry, due).await,
                        _ => break,
                    }
                    due = Instant::now();
                }
            });
        }
    }

    /// A request is due when the schedule says. One that must wait for a turn keeps its due time.
    async fn open_loop(
        self: &Arc<Self>,
        schedule: arrivals::Schedule,
        most: usize,
        entries: Range<usize>,
        tasks: &mut JoinSet<()>,
    ) {
        let mut ticks = (self.driver.pacer)(schedule);
        for entry in entries {
            let Some(due) = ticks.recv().await else { break };
            while let Some(ended) = if tasks.len() < most { tasks.try_join_next() } else { tasks.join_next().await } {
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            }
            let leg = self.clone();
            tasks.spawn(async move { leg.exchange(entry, due).await });
        }
    }

    async fn exchange(&self, entry: usize, due: Instant) {
        let Driver { target, timeouts, interrupt, .. } = &*self.driver;
        let mut trace = Trace::new(self.label, entry, due);
        trace.cancelled = tokio::select! {
            biased;
            () = trace.follow(target.send(entry), timeouts) => false,
            () = interrupt.drained() => true,
        };
        for said in
            [trace.failure.as_mut().map(|failure| &mut failure.message), trace.finish.as_mut()].into_iter().flatten()
        {
            *said = target.scrub(std::mem::take(said));
        }
        // Without a receiver the results can no longer be written, and the run is already ending.
        let _ = self.traces.send(trace);
    }
}
