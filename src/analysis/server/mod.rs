//! Computes the server's own figures for a case from the samples of `server_metrics.jsonl`.

mod counters;
mod energy;
mod gauges;
mod repeat_samples;
#[cfg(test)]
pub(super) mod tests;
mod view;

pub(crate) use self::gauges::server_timeline;
pub(super) use self::{gauges::Snapshot, view::ServerView};
