//! The client watches itself: whether it gets to its work on time, and how much CPU it takes.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{analysis::ClientLoad, contention::Contention, machine};

const TICK: Duration = Duration::from_millis(10);
/// Shorter delays are an operating system's ordinary scheduling.
const STALL: Duration = Duration::from_millis(25);

/// Sums over the measured parts of a case.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientLagMonitor {
    wall: Duration,
    cpu: Option<Duration>,
    max_lag: Duration,
    stalled: Duration,
    /// For the embedded engine, which stamps its own tokens but needs the cores.
    pub contention: Contention,
}

impl ClientLagMonitor {
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (started, cpu) = (Instant::now(), machine::cpu_time());
        // The probe comes first, so that it sees a stall even if the work ended during it.
        let outcome = tokio::select! {
            biased;
            never = self.probe() => match never {},
            outcome = work => outcome,
        };
        self.wall += started.elapsed();
        self.cpu = cpu
            .zip(machine::cpu_time())
            .map(|(before, after)| self.cpu.unwrap_or_default() + after.saturating_sub(before));
        outcome
    }

    async fn probe(&mut self) -> Infallible {
        loop {
            let due = Instant::now() + TICK;
            sleep_until(due).await;
            let own = due.elapsed();
            self.note(own, Duration::ZERO);
            // A task of its own waits in the same queue as the requests do.
            self.note(tokio::spawn(async move { due.elapsed() }).await.unwrap_or_default(), own);
        }
    }

    /// A delay, of which `noted` has been seen already.
    fn note(&mut self, lag: Duration, noted: Duration) {
        let stall = |lag| if lag > STALL { lag } else { Duration::ZERO };
        self.max_lag = self.max_lag.max(lag);
        self.stalled += stall(lag).saturating_sub(stall(noted));
    }

    /// `threads` is how many may carry requests.
    pub fn load(&self, threads: usize) -> Option<ClientLoad> {
        let (seconds, milliseconds) = (self.wall.as_secs_f64(), |time: Duration| time.as_secs_f64() * 1e3);
        let cpu_share = self.cpu.map(|cpu| cpu.as_secs_f64() / (seconds * threads as f64));
        (seconds > 0.0).then(|| ClientLoad {
            seconds,
            cpu_share,
            max_lag_ms: milliseconds(self.max_lag),
            stalled_ms: milliseconds(self.stalled),
        })
    }
}
