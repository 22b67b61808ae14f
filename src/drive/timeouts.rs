//! Sends one request, and ends it when one of the spec's timeouts passes or its client leaves.

use std::{
    future::pending,
    ops::ControlFlow,
    sync::{Mutex, PoisonError},
};

use tokio::time::{Instant, sleep_until};

use super::{request_state::RequestState, when_woken::poll_only_when_woken};
use crate::{
    mutex::lock,
    request::{Event, Failure, FailureKind},
    spec::{HumanDuration, Timeouts},
    target::Target,
};

/// The moment at which a request fails unless something arrives first.
struct Deadline {
    at: Instant,
    /// The key under `timeouts` that sets it.
    key: &'static str,
    timeout: HumanDuration,
}

impl Deadline {
    fn new(since: Instant, key: &'static str, timeout: HumanDuration) -> Self {
        Self { at: since + timeout.0, key, timeout }
    }

    /// Returns the earliest deadline of a request in this state.
    fn of(state: &RequestState, timeouts: &Timeouts) -> Self {
        let is_waiting_for_first_token = state.output.token_chunk_count == 0 && state.finish.is_none();
        let next_event = match state.sent_at {
            None => Self::new(state.started_at, "connect", timeouts.connect),
            Some(sent_at) if is_waiting_for_first_token => Self::new(sent_at, "first_token", timeouts.first_token),
            Some(_) => Self::new(state.last_event_at, "stall", timeouts.stall),
        };
        let whole_request = Self::new(state.started_at, "request", timeouts.request);
        if whole_request.at < next_event.at { whole_request } else { next_event }
    }
}

/// Sends the request, and adds its events to `state` until it ends, a timeout passes, or `cancel` completes.
pub(super) async fn send_with_timeouts<T: Target>(
    state: RequestState,
    target: &T,
    request: &T::Request,
    timeouts: &Timeouts,
    cancel: impl Future,
) -> RequestState {
    let state = Mutex::new(state);
    let sink = |at, event| {
        let mut state = lock(&state);
        state.apply(at, event);
        if state.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let timeout = poll_only_when_woken(wait_for_timeout(&state, timeouts));
    let early_end = poll_only_when_woken(async {
        tokio::select! {
            biased;
            () = wait_for_client_to_leave(&state) => {
                let mut state = lock(&state);
                state.was_abandoned = true;
                state.last_event_at = Instant::now();
            }
            _ = cancel => lock(&state).was_cancelled = true,
        }
    });
    tokio::select! {
        biased;
        failure = timeout => lock(&state).apply(Instant::now(), Event::Failed(failure)),
        () = target.send(request, &sink) => {}
        () = early_end => {}
    }
    state.into_inner().unwrap_or_else(PoisonError::into_inner)
}

/// Completes when the client of a request that `request.cancel` chose has waited long enough. It never completes for
/// another request, or once the finish reason has arrived.
async fn wait_for_client_to_leave(state: &Mutex<RequestState>) {
    let Some(wait) = lock(state).entry.abandon_after else {
        return pending().await;
    };
    let mut leave_at = Instant::now() + wait;
    loop {
        sleep_until(leave_at).await;
        // The time counts from the sending, so a request that is still connecting goes on to succeed or to fail.
        let now = Instant::now();
        leave_at = lock(state).sent_at.unwrap_or(now) + wait;
        if leave_at <= now {
            break;
        }
    }
    let has_finished = lock(state).finished_at.is_some();
    if has_finished {
        pending().await
    }
}

async fn wait_for_timeout(state: &Mutex<RequestState>, timeouts: &Timeouts) -> Failure {
    // No event can set a deadline that is nearer than the shortest timeout. Checking that often therefore misses no
    // deadline, and a token costs no work on timers.
    let check_interval = timeouts.connect.0.min(timeouts.first_token.0).min(timeouts.stall.0);
    loop {
        let deadline = Deadline::of(&lock(state), timeouts);
        let now = Instant::now();
        if now < deadline.at {
            sleep_until(deadline.at.min(now + check_interval)).await;
            continue;
        }
        // If this process was held up, an event that arrived in time may not have been read yet.
        tokio::task::yield_now().await;
        if Deadline::of(&lock(state), timeouts).at == deadline.at {
            let message = format!("`timeouts.{}` of {} passed", deadline.key, deadline.timeout);
            return Failure::new(FailureKind::Timeout, message);
        }
    }
}
