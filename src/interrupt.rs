//! A way to end a run early and keep what it measured, or to stop a server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

/// How long requests in flight may go on after an interrupt.
const DRAIN: Duration = Duration::from_secs(2);

/// A handle with which another thread ends a run or a server. Either drains first, and a run writes its results.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    requested: watch::Sender<bool>,
    armed: Arc<AtomicBool>,
}

impl Interrupt {
    /// Asks it to end. True if it has results to write or requests to finish, and so should be waited for.
    pub fn request(&self) -> bool {
        self.requested.send_replace(true);
        self.armed.load(SeqCst)
    }

    /// From now on the run has a results folder, or the server takes requests.
    pub(crate) fn arm(&self) {
        self.armed.store(true, SeqCst);
    }

    pub(crate) fn is_requested(&self) -> bool {
        *self.requested.borrow()
    }

    pub(crate) async fn requested(&self) {
        // The sender is `self`, so the channel cannot close.
        let _ = self.requested.subscribe().wait_for(|&requested| requested).await;
    }

    /// Blocks until then, or until it is requested.
    pub(crate) fn sleep_until(&self, time: Instant) {
        while let Some(left) = time.checked_duration_since(Instant::now()).filter(|_| !self.is_requested()) {
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
    }

    pub(crate) async fn drained(&self) {
        self.requested().await;
        tokio::time::sleep(DRAIN).await;
    }
}
