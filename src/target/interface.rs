//! The interface between the load loop and any kind of target.

use std::ops::ControlFlow;

use tokio::time::Instant;

use super::cache_reset::{CacheResetOutcome, CacheResetRequest};
use crate::{engine::EngineFacts, error::Result, request::Event, workload::Entry};

/// Something that answers requests. The failure of a request is an event of its reply, and not an error.
pub(crate) trait Target: Send + Sync + 'static {
    /// A request in the form in which it is sent, so that sending it takes no further work.
    type Request: Clone + Send + Sync + 'static;

    /// Whether the client timestamps the replies, so that a busy client would distort them.
    /// The embedded engine timestamps its own tokens.
    const IS_REMOTE: bool;

    /// Builds the request for the entry on this `line` of the population.
    /// The outcome of the latest cache reset says whether the request must carry a salt or turn the cache off.
    fn prepare(&self, entry: &Entry, line: usize, cache_reset: &CacheResetOutcome) -> Result<Self::Request>;

    /// Gives a request the number by which a target's replicas take turns.
    fn set_routing_position(&self, _request: &mut Self::Request, _position: usize) {}

    /// Makes the prefix cache forget earlier requests.
    fn clear_cache(&self, request: &CacheResetRequest) -> impl Future<Output = CacheResetOutcome>;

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

/// Receives the events of one reply, each with the time at which it happened. It breaks when it wants no more.
pub(crate) trait Sink: Fn(Instant, Event) -> ControlFlow<()> + Sync {}

impl<F: Fn(Instant, Event) -> ControlFlow<()> + Sync> Sink for F {}
