//! Graceful shutdown: ends a run early and keeps what it measured, or stops a server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

/// How long requests in flight may continue after an interrupt.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a sleeping thread checks for an interrupt.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A handle with which another thread ends a run or a server.
///
/// Both first give the requests in flight time to finish, and a run then writes its results.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    stop_requested: watch::Sender<bool>,
    needs_graceful_shutdown: Arc<AtomicBool>,
}

impl Interrupt {
    /// Asks the run or the server to end.
    ///
    /// Returns true if the caller should wait for it, because it has results to write or requests to finish.
    pub fn request(&self) -> bool {
        self.stop_requested.send_replace(true);
        self.needs_graceful_shutdown.load(SeqCst)
    }

    /// Makes [`Self::request`] tell its caller to wait. A run calls this once it has a results folder, and a server
    /// once it accepts requests.
    pub(crate) fn enable_graceful_shutdown(&self) {
        self.needs_graceful_shutdown.store(true, SeqCst);
    }

    pub(crate) fn is_requested(&self) -> bool {
        *self.stop_requested.borrow()
    }

    /// Waits until an interrupt is requested.
    pub(crate) async fn requested(&self) {
        // `self` holds the sender, so the channel cannot close.
        let _ = self.stop_requested.subscribe().wait_for(|&is_requested| is_requested).await;
    }

    /// Blocks the thread until `deadline`, or until an interrupt is requested.
    pub(crate) fn sleep_until(&self, deadline: Instant) {
        while let Some(remaining) = deadline.checked_duration_since(Instant::now())
            && !self.is_requested()
        {
            std::thread::sleep(remaining.min(POLL_INTERVAL));
        }
    }

    /// Waits until an interrupt is requested and the requests in flight have had their time to finish.
    pub(crate) async fn drain_timeout_elapsed(&self) {
        self.requested().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    }
}
