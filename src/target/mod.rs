//! A target turns a prepared request into a stream of stamped events. Failures are events too.

mod credentials;
mod embedded;
mod remote;
mod tgi_grpc;

use std::ops::ControlFlow;

use tokio::time::Instant;

pub(crate) use self::{embedded::EmbeddedTarget, remote::HttpTarget, tgi_grpc::TgiGrpcTarget};
use crate::{engine::EngineFacts, error::Result, request::Event, workload::Entry};

pub(crate) trait Target: Send + Sync + 'static {
    /// An entry, with nothing left to do but to send it.
    type Request: Send + Sync + 'static;

    /// Whether a late or busy client would distort the stamps. The embedded engine stamps its own tokens.
    const IS_REMOTE: bool;

    /// `number` is the entry's line in the population.
    fn prepare(&self, entry: &Entry, number: usize, clearing: &CacheResetOutcome) -> Result<Self::Request>;

    /// Makes the prefix cache forget earlier requests.
    fn clear_cache(&self, order: &CacheResetRequest) -> impl Future<Output = CacheResetOutcome>;

    /// Gets ready for this many requests at once, before the clock starts.
    fn open(&self, _streams: usize) -> impl Future<Output = ()> {
        async {}
    }

    /// Closes idle connections, each of which may hold one of the server's threads.
    fn rest(&self) {}

    /// Reports each event to `sink`, until the reply ends or the sink has seen enough. Dropping the future cancels.
    fn send(&self, request: &Self::Request, sink: &impl Sink) -> impl Future<Output = ()> + Send;

    /// What the embedded engine says of itself.
    fn facts(&self) -> Option<EngineFacts> {
        None
    }
}

pub(crate) trait Sink: Fn(Instant, Event) -> ControlFlow<()> + Sync {}

impl<F: Fn(Instant, Event) -> ControlFlow<()> + Sync> Sink for F {}

/// How a prefix cache is to be cleared.
#[derive(Clone, Debug)]
pub(crate) struct CacheResetRequest {
    /// The entries share prefixes on purpose, so turning the cache off is no way to clear it.
    pub keep_sharing: bool,
    /// Requests carry images, which a server may cache apart from their prompts.
    pub has_images: bool,
    /// False on a machine that leaves resets to another.
    pub resets: bool,
    /// The salt that all machines use, where the server takes one.
    pub salt: Option<String>,
}

/// What was done about a target's prefix cache.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CacheResetOutcome {
    /// The server confirmed a reset.
    Reset,
    /// Requests carry this salt, under which nothing is cached yet.
    Salted(String),
    /// Requests ask for the cache not to be used.
    Disabled,
    /// Another machine resets it.
    Delegated,
    /// The target has no prefix cache.
    Absent,
    /// Nothing was done, for this reason.
    Untouched(String),
}

/// Refuses a run whose entries do not all pass `check`, and names the first that does not.
fn check_all(entries: &[Entry], check: impl Fn(usize, &Entry) -> Result<()> + Sync) -> Result<()> {
    use rayon::prelude::*;

    let refused =
        || entries.par_iter().enumerate().filter_map(|(number, entry)| Some((check(number, entry).err()?, entry)));
    match refused().find_first(|_| true) {
        Some((error, entry)) => Err(match refused().count() - 1 {
            0 => error.at(entry.label()),
            more => error.at(format!("{} (and {more} more)", entry.label())),
        }),
        None => Ok(()),
    }
}
