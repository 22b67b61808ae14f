//! Measures whether the client itself keeps up: how late it gets to its work, and how much CPU time it takes.

use std::{convert::Infallible, time::Duration};

use tokio::{
    runtime::Handle,
    time::{Instant, sleep_until},
};

use crate::{analysis::ClientLoad, machine};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// The totals of the periods in which the client was observed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientLagMonitor {
    wall_time: Duration,
    /// The wall time multiplied by the number of threads that could carry requests.
    available_cpu_time: Duration,
    /// This is `None` where the platform does not report it.
    used_cpu_time: Option<Duration>,
    max_lag: Duration,
    /// The sum of the delays that were stalls.
    stalled: Duration,
}

impl ClientLagMonitor {
    /// Runs `work` on the current runtime, and observes the client meanwhile.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let cpu_time_before = machine::cpu_time();
        // The sampler is polled first, so that it sees a stall even if the work ended during that stall.
        let result = tokio::select! {
            biased;
            never = self.sample_forever() => match never {},
            result = work => result,
        };
        let wall_time = started.elapsed();
        let threads = Handle::current().metrics().num_workers() as u32;
        let used_cpu_time =
            machine::cpu_time().zip(cpu_time_before).map(|(after, before)| after.saturating_sub(before));
        self.merge(&Self { wall_time, available_cpu_time: wall_time * threads, used_cpu_time, ..Self::default() });
        result
    }

    async fn sample_forever(&mut self) -> Infallible {
        loop {
            let due = Instant::now() + SAMPLE_INTERVAL;
            sleep_until(due).await;
            // The timer's lag is added at once, because the work may end before the next step does.
            let timer_lag = due.elapsed();
            self.add_lag(timer_lag, Duration::ZERO);
            // A spawned task also waits in the same queue as the requests do.
            let task_lag = tokio::spawn(async move { due.elapsed() }).await.unwrap_or_default();
            self.add_lag(task_lag, timer_lag);
        }
    }

    /// Adds a delay, of which the part `already_added` has been added before.
    fn add_lag(&mut self, lag: Duration, already_added: Duration) {
        let as_stall =
            |lag: Duration| if lag.as_secs_f64() * 1e3 > ClientLoad::STALL_MS { lag } else { Duration::ZERO };
        self.max_lag = self.max_lag.max(lag);
        self.stalled += as_stall(lag).saturating_sub(as_stall(already_added));
    }

    pub fn merge(&mut self, other: &Self) {
        self.wall_time += other.wall_time;
        self.available_cpu_time += other.available_cpu_time;
        if let Some(used) = other.used_cpu_time {
            *self.used_cpu_time.get_or_insert_default() += used;
        }
        self.max_lag = self.max_lag.max(other.max_lag);
        self.stalled += other.stalled;
    }

    /// Returns the totals as the manifest stores them, or `None` if the client was never observed.
    pub fn client_load(&self) -> Option<ClientLoad> {
        (!self.wall_time.is_zero()).then(|| ClientLoad {
            seconds: self.wall_time.as_secs_f64(),
            cpu_share: self.used_cpu_time.map(|used| used.div_duration_f64(self.available_cpu_time)),
            max_lag_ms: self.max_lag.as_secs_f64() * 1e3,
            stalled_ms: self.stalled.as_secs_f64() * 1e3,
        })
    }
}
