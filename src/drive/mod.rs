//! The closed and the open loop.

mod arrivals;
mod client_lag;
mod finish;
mod output;
mod request_state;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    mpsc,
};

use tokio::{task::JoinSet, time::Instant};

pub(crate) use self::{
    arrivals::{Pacer, PhaseLimits, pace_by_thread, schedule},
    client_lag::ClientLagMonitor,
    request_state::{PhaseId, RequestState},
};
use crate::{
    interrupt::Interrupt,
    secrets,
    spec::{Pace, Timeouts},
    target::Target,
};

pub(crate) struct LoadDriver<T> {
    pub target: T,
    pub timeouts: Timeouts,
    pub seed: u64,
    pub interrupt: Interrupt,
    pub pacer: Pacer,
}

/// One phase of one case: what to send, and how.
pub(crate) struct PhaseRun<T: Target> {
    pub label: PhaseId,
    pub pace: Pace,
    pub extent: PhaseLimits,
    pub requests: Vec<T::Request>,
    /// The part of an open loop's schedule that `requests` is.
    pub share: ShardShare,
    pub traces: mpsc::Sender<RequestState>,
}

/// Of `count` machines that take turns, the one numbered `index`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShardShare {
    pub index: usize,
    pub count: usize,
}

impl ShardShare {
    pub const WHOLE: Self = Self { index: 0, count: 1 };
}

struct Running<T: Target> {
    driver: Arc<LoadDriver<T>>,
    leg: PhaseRun<T>,
    in_flight: AtomicU32,
    ran_out: AtomicBool,
}

impl<T: Target> PhaseRun<T> {
    /// The connections worth opening first. An open loop gets those of its first 50 ms: an idle one may hold a server's thread.
    pub fn streams(&self) -> usize {
        let wanted = match self.pace {
            Pace::Closed { concurrency } => concurrency as usize,
            Pace::Open { rate, .. } => (rate / 20.0 / self.share.count as f64).ceil() as usize,
            Pace::Trace { trace, .. } => arrivals::timestamps(self.extent.timestamps.iter().copied(), trace.speed)
                .take_while(|(at, _)| at.as_millis() < 50)
                .count()
                .div_ceil(self.share.count),
        };
        wanted.min(self.requests.len()).min(self.pace.most_in_flight().map_or(usize::MAX, |most| most as usize))
    }
}

impl<T: Target> LoadDriver<T> {
    /// Returns when the last request has ended. True if the requests ran out before the duration did.
    pub async fn drive(self: &Arc<Self>, leg: PhaseRun<T>) -> bool {
        let running = Arc::new(Running {
            driver: self.clone(),
            leg,
            in_flight: AtomicU32::new(0),
            ran_out: AtomicBool::new(false),
        });
        let (leg, mut tasks) = (&running.leg, JoinSet::new());
        if let Pace::Closed { concurrency } = leg.pace {
            running.closed_loop(concurrency as usize, &mut tasks);
        }
        if let Some(all) = schedule(leg.pace, self.seed, leg.label, &leg.extent) {
            let ShardShare { index, count } = leg.share;
            let own =
                all.filter(move |(_, number)| number % count == index).map(move |(at, number)| (at, number / count));
            let schedule = Box::new(own.take(leg.requests.len()));
            tokio::select! {
                biased;
                () = self.interrupt.requested() => {}
                () = running.open_loop(schedule, &mut tasks) => {}
            }
        }
        tasks.join_all().await;
        leg.extent.duration.is_some() && running.ran_out.load(Relaxed)
    }
}

impl<T: Target> Running<T> {
    /// A request is due when the last reply of its stream ended, however late the client gets to it.
    fn closed_loop(self: &Arc<Self>, streams: usize, tasks: &mut JoinSet<()>) {
        let (next, start, count) = (Arc::new(AtomicUsize::new(0)), Instant::now(), self.leg.requests.len());
        for _ in 0..streams.min(count) {
            let (running, next) = (self.clone(), next.clone());
            tasks.spawn(async move {
                let mut due = start;
                while !running.driver.interrupt.is_requested()
                    && running.leg.extent.duration.is_none_or(|duration| due - start < duration)
                {
                    due = match next.fetch_add(1, Relaxed) {
                        index if index < count => running.exchange(index, due).await,
                        _ => return running.ran_out.store(true, Relaxed),
                    };
                    // A request that fails at once must not keep the other streams from their turn.
                    tokio::task::consume_budget().await;
                }
            });
        }
    }

    /// A request is due when the schedule says. One that must wait for a turn keeps its due time, and is still sent.
    async fn open_loop(self: &Arc<Self>, schedule: arrivals::ArrivalSchedule, tasks: &mut JoinSet<()>) {
        let (duration, most) =
            (self.leg.extent.duration, self.leg.pace.most_in_flight().map_or(usize::MAX, |most| most as usize));
        let mut ticks = (self.driver.pacer)(Box::new(
            schedule.take_while(move |(at, _)| duration.is_none_or(|duration| *at < duration)),
        ));
        let mut sent = 0;
        while let Some((due, index)) = ticks.recv().await {
            while let Some(ended) = if tasks.len() < most { tasks.try_join_next() } else { tasks.join_next().await } {
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            }
            let running = self.clone();
            tasks.spawn(async move { _ = running.exchange(index, due).await });
            sent += 1;
        }
        self.ran_out.store(sent == self.leg.requests.len(), Relaxed);
    }

    /// Returns when the reply ended.
    async fn exchange(&self, index: usize, due: Instant) -> Instant {
        let LoadDriver { target, timeouts, interrupt, .. } = &*self.driver;
        let mut trace = RequestState::new(self.leg.label, index, due);
        trace.in_flight = self.in_flight.fetch_add(1, Relaxed) + 1;
        let mut trace = trace.follow(target, &self.leg.requests[index], timeouts, interrupt.drained()).await;
        self.in_flight.fetch_sub(1, Relaxed);
        for said in
            [trace.failure.as_mut().map(|failure| &mut failure.message), trace.finish.as_mut()].into_iter().flatten()
        {
            *said = secrets::hide(said);
        }
        let ended = trace.last_event;
        // Without a receiver the results can no longer be written, and the run is already ending.
        let _ = self.leg.traces.send(trace);
        ended
    }
}
