//! Describes a request as the scheduler sees it.

pub(in crate::engine) type SequenceId = u64;

/// Names a state from which a sequence can start: the empty state, a tuned state's slot, or a pinned prompt.
pub(in crate::engine) type InitialStateId = usize;

/// The state of a model that has seen no tokens.
pub(in crate::engine) const EMPTY_STATE: InitialStateId = 0;

/// What a request asks of the scheduler. The caller has checked that it fits the cache, with its output.
pub(in crate::engine) struct SequenceRequest {
    pub id: SequenceId,
    pub initial_state: InitialStateId,
    /// The initial state's tokens, followed by the prompt, which is not empty.
    pub tokens: Vec<u32>,
    pub max_tokens: usize,
    /// The first position whose logits are wanted. Nothing from there on can come from the cache.
    pub sample_from: usize,
}

impl SequenceRequest {
    /// Returns the tokens that may come from the prefix cache. The last token never does, as its logits are needed.
    pub fn reusable_tokens(&self) -> &[u32] {
        &self.tokens[..self.sample_from.min(self.tokens.len() - 1)]
    }
}
