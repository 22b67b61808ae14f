//! Decides what each step computes. The scheduler is a plain state machine, with no device, clock or thread.
//!
//! The worker calls `schedule` for a batch, runs the model on it, and then postprocesses: it calls `commit`, and
//! `append_token` or `remove` for each sequence that got a token.

mod batching;
mod free_list;
mod pages;
mod prefix;
mod request;
#[cfg(test)]
mod simulation;
mod slots;
mod store;
#[cfg(test)]
mod tests;
mod usage;

pub(super) use self::{
    batching::{Admission, ScheduledBatch, ScheduledSequence, Scheduler},
    request::{EMPTY_STATE, InitialStateId, SequenceId, SequenceRequest},
    store::CacheOptions,
    usage::StoreUsage,
};
