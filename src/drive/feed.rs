//! What the load loop starts: requests that stand alone, and sessions.

use super::{request_state::EntryInfo, session::QueuedSession};

/// One entry of a phase. `R` is the target's request type.
pub(crate) enum FeedItem<R> {
    /// The request depends on no reply, so it is prepared before the clock starts.
    Request(PreparedRequest<R>),
    Session(Box<QueuedSession<R>>),
}

pub(crate) struct PreparedRequest<R> {
    pub request: R,
    pub entry: EntryInfo,
}

impl<R> FeedItem<R> {
    pub(super) fn as_session(&self) -> Option<&QueuedSession<R>> {
        if let Self::Session(session) = self { Some(session) } else { None }
    }
}
