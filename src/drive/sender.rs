//! Sends single requests within one phase, and passes them on when they have ended.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::{phase::PhaseId, request_state::RequestState, think_timer::ThinkTimer, timeouts::send_with_timeouts};
use crate::{interrupt::Interrupt, spec::Timeouts, target::Target};

/// What all requests of one phase share.
pub(super) struct PhaseSender<T> {
    pub target: Arc<T>,
    pub timeouts: Timeouts,
    pub interrupt: Interrupt,
    pub id: PhaseId,
    pub started: Instant,
    pub duration: Option<Duration>,
    pub in_flight: AtomicU32,
    pub think_timer: ThinkTimer,
    pub ended_requests: mpsc::Sender<RequestState>,
}

impl<T: Target> PhaseSender<T> {
    /// Returns whether a request that is due at this time belongs to the phase.
    pub fn should_send(&self, due: Instant) -> bool {
        let is_within_duration = self.duration.is_none_or(|duration| due - self.started < duration);
        is_within_duration && !self.interrupt.is_requested()
    }

    /// Waits until the phase's duration has passed, and returns that time. Returns `None` after an interrupt.
    pub async fn wait_for_duration(&self) -> Option<Instant> {
        let phase_end = self.started + self.duration?;
        tokio::select! {
            biased;
            () = self.interrupt.requested() => None,
            () = sleep_until(phase_end) => Some(phase_end),
        }
    }

    /// Sends a request, and returns its state when it has ended.
    pub async fn send(&self, mut state: RequestState, request: &T::Request) -> RequestState {
        state.in_flight = self.in_flight.fetch_add(1, Relaxed) + 1;
        let cancel = self.interrupt.drain_timeout_elapsed();
        let state = send_with_timeouts(state, &*self.target, request, &self.timeouts, cancel).await;
        self.in_flight.fetch_sub(1, Relaxed);
        state
    }

    /// Hands a request that has ended to the recorder.
    pub fn report(&self, state: RequestState) {
        // Without a receiver the results can no longer be written, and the run is already ending.
        let _ = self.ended_requests.send(state);
    }
}
