//! Gives each sequence the memory that its model needs: KV pages, a state slot, or both.
//!
//! A model with both can continue from a prefix only if the cache has that prefix's pages and a snapshot of its state.
//! The two are evicted independently. One that has lost the other serves again once a sequence recomputes the prefix.

use super::{
    pages::PageStore,
    request::{InitialStateId, SequenceId, SequenceRequest},
    slots::SlotStore,
    usage::StoreUsage,
};
use crate::engine::{
    capacity::Capacity,
    program::{PageCopy, Span},
};

/// What a store must know beyond the sizes of its pools.
#[derive(Clone, Copy)]
pub(in crate::engine) struct CacheOptions {
    pub prefix_cache: bool,
    /// This many of the first state slots are filled when the model is loaded.
    pub preloaded_states: usize,
}

/// Allocates the memory of sequences, and caches their prefixes after they end.
pub(super) struct SequenceStore {
    pages: Option<PageStore>,
    slots: Option<SlotStore>,
}

impl SequenceStore {
    pub fn new(capacity: Capacity, options: CacheOptions) -> Self {
        let new_pages = if options.prefix_cache { PageStore::new } else { PageStore::without_prefix_cache };
        let new_slots = || {
            let max_snapshots = capacity.slots - capacity.pinned_slots - capacity.max_batch;
            SlotStore::new(capacity.slots, options.preloaded_states, max_snapshots)
        };
        Self {
            pages: (capacity.pages > 0).then(|| new_pages(capacity.pages)),
            slots: (capacity.slots > 0).then(new_slots),
        }
    }

    /// Reserves all the memory that a sequence can need. Returns how many of its tokens are computed already, or
    /// `None` if there is no room, in which case nothing has changed.
    pub fn allocate(&mut self, request: &SequenceRequest, copies: &mut Vec<PageCopy>) -> Option<usize> {
        // Pages can be cut back to any length and a state cannot, so the state has the last word.
        let mut prefix = request.reusable_tokens();
        if let Some(pages) = &self.pages {
            prefix = &prefix[..pages.cached_length(request.initial_state, prefix)];
        }
        if let Some(slots) = &self.slots {
            if !slots.has_room() {
                return None;
            }
            prefix = &prefix[..slots.cached_length(request.initial_state, prefix)];
        }

        if let Some(pages) = &mut self.pages {
            pages.allocate(request, prefix, copies)?;
        }
        if let Some(slots) = &mut self.slots {
            slots.allocate(request, prefix);
        }
        Some(prefix.len())
    }

    /// Tells a span where its memory is. `tokens` are those of the sequence, up to the span's last.
    pub fn assign_memory(&mut self, id: SequenceId, tokens: &[u32], span: &mut Span) {
        if let Some(pages) = &self.pages {
            span.pages = pages.page_table(id, tokens.len());
        }
        if let Some(slots) = &mut self.slots {
            span.slots = slots.assign_slots(id, tokens, span);
        }
    }

    /// Records that the step which reached the last of `tokens` has succeeded.
    pub fn commit(&mut self, id: SequenceId, tokens: &[u32]) {
        if let Some(pages) = &mut self.pages {
            pages.commit(id, tokens);
        }
        if let Some(slots) = &mut self.slots {
            slots.commit(id);
        }
    }

    /// Frees the memory of a sequence that has committed `tokens`.
    pub fn release(&mut self, id: SequenceId, tokens: &[u32]) {
        if let Some(pages) = &mut self.pages {
            pages.release(id, tokens);
        }
        if let Some(slots) = &mut self.slots {
            slots.release(id);
        }
    }

    /// Keeps a sequence's memory permanently, as an initial state of `token_count` tokens.
    pub fn pin(&mut self, id: SequenceId, token_count: usize) -> Option<InitialStateId> {
        // The two ids are equal, as a model with pages has no preloaded state but the empty one.
        let pinned_pages = self.pages.as_mut().map(|pages| pages.pin(id, token_count));
        let pinned_slot = self.slots.as_mut().map(|slots| slots.pin(id, token_count));
        pinned_pages.or(pinned_slot)
    }

    /// Forgets every cached prefix, including those of running sequences.
    pub fn clear_cache(&mut self) {
        if let Some(pages) = &mut self.pages {
            pages.clear_cache();
        }
        if let Some(slots) = &mut self.slots {
            slots.clear_cache();
        }
    }

    pub fn usage(&self) -> StoreUsage {
        StoreUsage {
            pages: self.pages.as_ref().map(PageStore::usage).unwrap_or_default(),
            slots: self.slots.as_ref().map(SlotStore::usage).unwrap_or_default(),
        }
    }
}
