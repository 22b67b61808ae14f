//! Defines what the scheduler needs from a cache, be it a transformer's KV pages or a recurrent model's state slots.

use super::request::{InitialStateId, SequenceId, SequenceRequest};
use crate::engine::program::{PAGE_SIZE, PageCopy, Span};

/// A shorter prefix is not reused, because prompts share that much by chance.
pub(super) const MIN_REUSED_TOKENS: usize = PAGE_SIZE;

/// How many pages or slots are in use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) struct StoreUsage {
    /// The number that sequences and initial states hold.
    pub held: usize,
    /// The part of `held` that belongs to initial states.
    pub pinned: usize,
    /// The number that only the prefix cache holds.
    pub cached: usize,
    /// The size of the KV cache. A recurrent model has none.
    pub kv_pages: usize,
}

/// Allocates the memory of sequences, and caches their prefixes after they end.
pub(super) trait SequenceStore: Send {
    /// Reserves all the memory that a sequence can need. Returns how many of its tokens are computed already, or
    /// `None` if there is no room.
    fn allocate(&mut self, request: &SequenceRequest, copies: &mut Vec<PageCopy>) -> Option<usize>;

    /// Tells a span where its memory is. `tokens` are those of the sequence, up to the span's last.
    fn assign_memory(&mut self, id: SequenceId, tokens: &[u32], span: &mut Span);

    /// Records that the step which reached the last of `tokens` has succeeded.
    fn commit(&mut self, id: SequenceId, tokens: &[u32]);

    /// Frees the memory of a sequence that has committed `tokens`.
    fn release(&mut self, id: SequenceId, tokens: &[u32]);

    /// Keeps a sequence's memory permanently, as an initial state of `token_count` tokens.
    fn pin(&mut self, id: SequenceId, token_count: usize) -> InitialStateId;

    /// Forgets every cached prefix, including those of running sequences.
    fn clear_cache(&mut self);

    fn usage(&self) -> StoreUsage;
}

pub(super) fn common_prefix_len(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}
