//! Judges each point of a sweep as a run of its own, and joins their summaries into one.

mod join;
mod shared_cache;
mod summarize;

pub(crate) use self::summarize::{MeasuredPoint, summarize_sweep};
