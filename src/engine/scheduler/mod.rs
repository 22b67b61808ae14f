//! Decides what each step computes. The scheduler is a plain state machine, with no device, clock or thread.
//!
//! The worker calls `schedule` for a batch, runs the model on it, and then postprocesses: it calls `commit`, and
//! `append_token` or `remove` for each sequence that got a token.

mod batching;
mod free_list;
mod pages;
mod request;
mod slots;
mod store;
#[cfg(test)]
mod tests;

pub(super) use self::{
    batching::{Admission, CacheLayout, ScheduledBatch, ScheduledSequence, Scheduler},
    request::{EMPTY_STATE, InitialStateId, SequenceId, SequenceRequest},
};
