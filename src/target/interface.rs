//! The interface between the load loop and any kind of target.

use std::{ops::ControlFlow, time::Duration};

use tokio::time::Instant;

use super::{
    cache_reset::{CacheResetOutcome, CacheResetRequest},
    metrics::MetricsSource,
};
use crate::{
    engine::EngineFacts,
    error::{Error, Result},
    request::Event,
    workload::Entry,
};

/// Something that answers requests. The failure of a request is an event of its reply, and not an error.
pub(crate) trait Target: Send + Sync + 'static {
    /// A request in the form in which it is sent, so that sending it takes no further work.
    type Request: Clone + Send + Sync + 'static;

    /// Whether the client timestamps the replies, so that a busy client would distort them.
    /// The embedded engine timestamps its own tokens.
    const IS_REMOTE: bool;

    /// Builds the request for the entry at this `index` of the population.
    /// The outcome of the latest cache reset says whether the request must carry a salt or turn the cache off.
    fn prepare(&self, entry: &Entry, index: usize, cache_reset: &CacheResetOutcome) -> Result<Self::Request>;

    /// Builds the request for one turn of a session. This happens while the clock runs.
    fn prepare_turn(&self, turn: &SessionTurn<Self::Request>) -> Result<Self::Request> {
        if turn.earlier.is_some() {
            return Err(Error::input("this target cannot resend a conversation").fix("use `kind: openai`"));
        }
        self.prepare(turn.entry, turn.session_index, turn.cache_reset)
    }

    /// Forgets the session at this `index` of the population, none of whose turns is in flight any more.
    fn end_session(&self, _index: usize) {}

    /// Gives a request the number by which a target's replicas take turns.
    fn set_routing_position(&self, _request: &mut Self::Request, _position: usize) {}

    /// Makes the prefix cache forget earlier requests.
    fn clear_cache(&self, request: &CacheResetRequest) -> impl Future<Output = CacheResetOutcome>;

    /// Returns the places where the target publishes figures about itself.
    fn metrics_sources(&self) -> Vec<MetricsSource> {
        Vec::new()
    }

    /// Starts or stops the server's own profiler, which may take up to `timeout`.
    fn control_profiler(&self, _action: ProfilerAction, _timeout: Duration) -> impl Future<Output = Result<()>> {
        async { Err(Error::input("this target has no profiler").fix("remove `target.profile`")) }
    }

    /// Opens connections for this many concurrent requests, before the clock starts.
    fn open_connections(&self, _count: usize) -> impl Future<Output = ()> {
        async {}
    }

    /// Closes idle connections, each of which may hold one of the server's threads.
    fn close_idle_connections(&self) {}

    /// Sends the request, and reports each event to `sink` until the reply ends or the sink breaks.
    /// Dropping the future cancels the request.
    fn send(&self, request: &Self::Request, sink: &impl Sink) -> impl Future<Output = ()> + Send;

    /// Returns the load time and the memory use of the embedded engine. Other targets have none.
    fn engine_facts(&self) -> Option<EngineFacts> {
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ProfilerAction {
    Start,
    Stop,
}

/// One turn of a session, from which a target builds a request of the type `R`.
pub(crate) struct SessionTurn<'a, R> {
    /// The turn as an entry. If there is an `earlier` request, its prompt has only the messages that follow that one's.
    pub entry: &'a Entry,
    /// The request whose conversation the turn continues.
    pub earlier: Option<&'a R>,
    /// The turn's place in its session, from 0.
    pub turn_index: usize,
    /// The session's index in the population.
    pub session_index: usize,
    /// The session's id, which is valid in a header and which no other session has.
    pub session_id: &'a str,
    /// The session's number, by which replicas take turns.
    pub routing_position: usize,
    pub cache_reset: &'a CacheResetOutcome,
}

/// Receives the events of one reply, each with the time at which it happened. It breaks when it wants no more.
pub(crate) trait Sink: Fn(Instant, Event) -> ControlFlow<()> + Sync {}

impl<F: Fn(Instant, Event) -> ControlFlow<()> + Sync> Sink for F {}
