//! What the load loop starts, which is requests that stand alone and sessions, and the store in which they wait.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::oneshot;

use super::{request_state::EntryInfo, session::QueuedSession};
use crate::mutex::lock;

/// One entry of a phase. `R` is the target's request type.
pub(crate) enum FeedItem<R> {
    /// The request depends on no reply, so it is prepared well before it is due.
    Request(Box<PreparedRequest<R>>),
    Session(Arc<QueuedSession<R>>),
}

pub(crate) struct PreparedRequest<R> {
    pub request: R,
    pub entry: EntryInfo,
}

/// The items of a phase that are prepared and have not started. Another thread may add more while the phase runs.
pub(crate) struct Feed<R> {
    /// The number of items in the whole phase.
    len: usize,
    state: Mutex<FeedState<R>>,
}

struct FeedState<R> {
    ready: BTreeMap<usize, FeedItem<R>>,
    /// The items that are due and not yet prepared, each with the task that waits for it.
    awaited: BTreeMap<usize, oneshot::Sender<FeedItem<R>>>,
    late_count: usize,
    /// No more items will be added.
    is_closed: bool,
}

impl<R> Feed<R> {
    pub fn new(len: usize) -> Self {
        let state = FeedState { ready: BTreeMap::new(), awaited: BTreeMap::new(), late_count: 0, is_closed: false };
        Self { len, state: Mutex::new(state) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ready_count(&self) -> usize {
        lock(&self.state).ready.len()
    }

    /// Returns the number of items that were not ready when they were due.
    pub fn late_count(&self) -> usize {
        lock(&self.state).late_count
    }

    pub fn add(&self, index: usize, item: FeedItem<R>) {
        let mut state = lock(&self.state);
        match state.awaited.remove(&index) {
            // After an interrupt, the task may have stopped waiting.
            Some(waiter) => drop(waiter.send(item)),
            None => drop(state.ready.insert(index, item)),
        }
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.awaited.clear();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// Removes an item, and waits for it if need be. Returns `None` if the feed was closed without it.
    pub(super) async fn take(&self, index: usize) -> Option<FeedItem<R>> {
        let receiver = {
            let mut state = lock(&self.state);
            let item = state.ready.remove(&index);
            if item.is_some() || state.is_closed {
                return item;
            }
            let (sender, receiver) = oneshot::channel();
            state.awaited.insert(index, sender);
            state.late_count += 1;
            receiver
        };
        receiver.await.ok()
    }

    /// Returns an item that is ready, if it is a session.
    pub(super) fn session(&self, index: usize) -> Option<Arc<QueuedSession<R>>> {
        match lock(&self.state).ready.get(&index)? {
            FeedItem::Session(session) => Some(session.clone()),
            FeedItem::Request(_) => None,
        }
    }
}

#[cfg(test)]
impl<R> FromIterator<FeedItem<R>> for Feed<R> {
    fn from_iter<I: IntoIterator<Item = FeedItem<R>>>(items: I) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let feed = Self::new(items.len());
        for (index, item) in items.into_iter().enumerate() {
            feed.add(index, item);
        }
        feed
    }
}
