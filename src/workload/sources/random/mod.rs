//! The `random` and `random_mixture` sources, which generate prompts of exact lengths.
//!
//! `random` is handled as a mixture of one shape.

mod build;
mod generator;
mod sessions;

pub(super) use self::build::{build, mean_entry_tokens};
