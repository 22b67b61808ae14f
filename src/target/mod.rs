//! A target turns a prepared request into a stream of stamped events. Failures are events too.

mod embedded;
mod http;
mod openai;

use tokio::time::Instant;

pub(crate) use self::{embedded::Embedded, openai::OpenAi};
use crate::request::Event;

pub(crate) trait Target: Send + Sync + 'static {
    /// Sends an entry of the population. Its request was prepared before the clock started.
    fn send(&self, entry: usize) -> impl Reply;

    /// Takes keys and header values out of text that the target sent back.
    fn scrub(&self, text: String) -> String {
        text
    }
}

/// Dropping a reply cancels its request.
pub(crate) trait Reply: Send {
    /// The next event and when it happened, or `None` at the end.
    fn next(&mut self) -> impl Future<Output = Option<(Instant, Event)>> + Send;
}
