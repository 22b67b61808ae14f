//! The source of the load loop's requests.

use std::{borrow::Cow, time::Duration};

use super::request_state::{EntryInfo, RequestState};

/// Gives the load loop its next request, and hears how the previous one ended. `R` is the target's request type.
///
/// The loop starts sessions. A session is one or more requests, each sent after the one before has ended.
/// The methods are called on the measuring path, so slow work belongs in the feed's constructor.
pub(crate) trait RequestFeed<R: Clone>: Send + Sync {
    fn session_count(&self) -> usize;

    /// Returns the next request of a session, or `None` if the session is over.
    /// `previous` is the session's latest request, or `None` at its start.
    fn next_request(&self, session: usize, previous: Option<&RequestState>) -> Option<NextRequest<'_, R>>;
}

pub(crate) struct NextRequest<'a, R: Clone> {
    pub request: Cow<'a, R>,
    pub entry: EntryInfo,
    /// The request is due this long after the previous one ended, or after the session's start.
    pub delay: Duration,
}

pub(crate) struct PreparedRequest<R> {
    pub request: R,
    pub entry: EntryInfo,
}

/// A feed of requests that do not depend on each other. They are all prepared ahead, and each is its own session.
pub(crate) struct IndependentRequests<R>(pub Vec<PreparedRequest<R>>);

impl<R: Clone + Send + Sync> RequestFeed<R> for IndependentRequests<R> {
    fn session_count(&self) -> usize {
        self.0.len()
    }

    fn next_request(&self, session: usize, previous: Option<&RequestState>) -> Option<NextRequest<'_, R>> {
        if previous.is_some() {
            return None;
        }
        let prepared = &self.0[session];
        let entry = prepared.entry.clone();
        Some(NextRequest { request: Cow::Borrowed(&prepared.request), entry, delay: Duration::ZERO })
    }
}
