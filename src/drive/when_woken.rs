//! Keeps a future that seldom has work from being polled each time that its task is woken for something else.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

/// Wakes a task, and sets a flag to say that the wake-up was meant for one of its futures.
struct FlaggingWaker {
    is_woken: AtomicBool,
    task: Waker,
}

impl Wake for FlaggingWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

/// Runs a future, and polls it only after it has asked for that.
///
/// A request's task is woken for every token. Polling its timers too would touch their memory, which with thousands of
/// streams is never in the CPU's cache.
pub(super) async fn poll_only_when_woken<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let mut latest_waker: Option<Arc<FlaggingWaker>> = None;
    poll_fn(|context| {
        latest_waker.take_if(|waker| !waker.task.will_wake(context.waker()));
        let waker = latest_waker.get_or_insert_with(|| {
            Arc::new(FlaggingWaker { is_woken: AtomicBool::new(true), task: context.waker().clone() })
        });
        if !waker.is_woken.load(Ordering::Acquire) {
            return Poll::Pending;
        }
        // The swap also sees a wake-up that came since the load, so that none is lost.
        waker.is_woken.swap(false, Ordering::Acquire);
        future.as_mut().poll(&mut Context::from_waker(&waker.clone().into()))
    })
    .await
}
