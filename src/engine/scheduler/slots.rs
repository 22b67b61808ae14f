//! Allocates a recurrent model's state slots, and keeps the snapshots that serve as its prefix cache.
//!
//! A state cannot be cut back to a shorter prefix. So snapshots are taken where a later prompt is likely to diverge:
//! where this prompt diverged from an earlier one, at its end, and at two points on the way.

use std::collections::HashMap;

use super::{
    free_list::FreeList,
    prefix::{MIN_REUSED_TOKENS, common_prefix_len},
    request::{InitialStateId, SequenceId, SequenceRequest},
    usage::PoolUsage,
};
use crate::engine::program::{SnapshotPoint, Span, StateSlots};

pub(super) struct SlotStore {
    free_slots: FreeList,
    max_snapshots: usize,
    initial_states: Vec<SavedState>,
    allocations: HashMap<SequenceId, SlotAllocation>,
    /// The snapshots, with the least recently used first.
    snapshots: Vec<Snapshot>,
}

/// A state from which a sequence can continue.
#[derive(Clone, Copy)]
struct SavedState {
    slot: u32,
    /// How many tokens led to the state.
    token_count: usize,
}

/// A copy of the state after a prefix.
struct Snapshot {
    /// The state from which the prefix started. Clearing the cache sets this to `None`, so that nothing matches.
    initial_state: Option<InitialStateId>,
    tokens: Vec<u32>,
    slot: u32,
    /// The sequence whose current step writes this snapshot.
    writer: Option<SequenceId>,
}

/// The slots of one running sequence.
struct SlotAllocation {
    initial_state: InitialStateId,
    own_slot: u32,
    /// The slot from which the next span starts. After the first step, this is `own_slot`.
    source_slot: u32,
    /// The prefix lengths at which to take snapshots.
    snapshot_lengths: Vec<usize>,
}

impl SlotStore {
    pub fn new(slot_count: usize, preloaded_states: usize, max_snapshots: usize) -> Self {
        Self {
            free_slots: FreeList::new(preloaded_states..slot_count),
            max_snapshots,
            initial_states: (0..preloaded_states as u32).map(|slot| SavedState { slot, token_count: 0 }).collect(),
            allocations: HashMap::new(),
            snapshots: Vec::new(),
        }
    }

    /// Frees the least recently used snapshot that no step is about to read or write, and returns its slot.
    fn evict(&mut self) -> Option<u32> {
        let index = self.snapshots.iter().position(|snapshot| !self.is_in_use(snapshot))?;
        let slot = self.snapshots.remove(index).slot;
        self.free_slots.release(slot);
        Some(slot)
    }

    fn is_in_use(&self, snapshot: &Snapshot) -> bool {
        snapshot.writer.is_some() || self.allocations.values().any(|allocation| allocation.source_slot == snapshot.slot)
    }

    /// Reserves a slot for the state after `tokens`. Returns `None` if that snapshot exists or there is no room.
    fn reserve_snapshot(&mut self, writer: SequenceId, initial_state: InitialStateId, tokens: &[u32]) -> Option<u32> {
        if self.snapshots_from(initial_state).any(|(_, snapshot)| snapshot.tokens == tokens) {
            return None;
        }
        if self.snapshots.len() >= self.max_snapshots {
            self.evict()?;
        }
        let slot = self.free_slots.allocate()?;
        self.snapshots.push(Snapshot {
            initial_state: Some(initial_state),
            tokens: tokens.to_vec(),
            slot,
            writer: Some(writer),
        });
        Some(slot)
    }

    /// Returns the snapshots that started from an initial state, each with its index.
    fn snapshots_from(&self, initial_state: InitialStateId) -> impl Iterator<Item = (usize, &Snapshot)> {
        self.snapshots.iter().enumerate().filter(move |(_, snapshot)| snapshot.initial_state == Some(initial_state))
    }

    /// Finds the longest finished snapshot of a prefix of `tokens`, and returns it with its index.
    fn longest_snapshot(&self, initial_state: InitialStateId, tokens: &[u32]) -> Option<(usize, &Snapshot)> {
        self.snapshots_from(initial_state)
            .filter(|(_, snapshot)| snapshot.writer.is_none())
            .filter(|(_, snapshot)| tokens.starts_with(&snapshot.tokens))
            .max_by_key(|(_, snapshot)| snapshot.tokens.len())
    }

    /// Returns the state of `longest_snapshot`, and marks that snapshot as the most recently used.
    fn reuse_snapshot(&mut self, initial_state: InitialStateId, tokens: &[u32]) -> Option<SavedState> {
        let (index, snapshot) = self.longest_snapshot(initial_state, tokens)?;
        let state = SavedState { slot: snapshot.slot, token_count: snapshot.tokens.len() };
        self.snapshots[index..].rotate_left(1);
        Some(state)
    }

    /// Chooses the prefix lengths at which a request takes snapshots.
    fn choose_snapshot_lengths(&self, request: &SequenceRequest, reused_tokens: usize) -> Vec<usize> {
        // The last token is always computed, as its logits are needed.
        let end = request.tokens.len() - 1;
        let divergence = self
            .snapshots_from(request.initial_state)
            .map(|(_, snapshot)| common_prefix_len(&snapshot.tokens, &request.tokens[..end]))
            .max()
            .unwrap_or(0);
        let min_guess = reused_tokens.max(divergence) + MIN_REUSED_TOKENS;
        // The guesses lie at seven eighths and at half of the prompt.
        let guesses = [end - end / 8, end / 2].into_iter().filter(|&length| length >= min_guess);

        let min_length = self.initial_states[request.initial_state].token_count + MIN_REUSED_TOKENS;
        // One request must not evict all that the others left.
        let max_count = self.max_snapshots.div_ceil(2);
        [divergence, end]
            .into_iter()
            .chain(guesses)
            .filter(|&length| length > reused_tokens && length >= min_length)
            .take(max_count)
            .collect()
    }

    pub fn has_room(&self) -> bool {
        self.free_slots.available() > 0
    }

    /// Returns how many of `tokens` a sequence need not compute, including those of its initial state.
    pub fn cached_length(&self, initial_state: InitialStateId, tokens: &[u32]) -> usize {
        match self.longest_snapshot(initial_state, tokens) {
            Some((_, snapshot)) => snapshot.tokens.len(),
            None => self.initial_states[initial_state].token_count,
        }
    }

    /// Gives a slot to a sequence that continues from `prefix`, all of which must be cached. There must be room.
    pub fn allocate(&mut self, request: &SequenceRequest, prefix: &[u32]) {
        let own_slot = self.free_slots.allocate().expect("the caller has checked that there is room");
        let snapshot = self.reuse_snapshot(request.initial_state, prefix);
        let start = snapshot.unwrap_or(self.initial_states[request.initial_state]);
        let allocation = SlotAllocation {
            initial_state: request.initial_state,
            own_slot,
            source_slot: start.slot,
            snapshot_lengths: self.choose_snapshot_lengths(request, start.token_count),
        };
        self.allocations.insert(request.id, allocation);
    }

    /// Returns the slots of a span, and reserves those of its snapshots. `tokens` end with the span's last.
    pub fn assign_slots(&mut self, id: SequenceId, tokens: &[u32], span: &Span) -> StateSlots {
        let SlotAllocation { initial_state, own_slot, source_slot, ref snapshot_lengths } = self.allocations[&id];
        let lengths_in_span = span.position + 1..=tokens.len();
        let mut due_lengths: Vec<usize> =
            snapshot_lengths.iter().copied().filter(|length| lengths_in_span.contains(length)).collect();
        due_lengths.sort_unstable();

        let mut snapshots = Vec::new();
        for length in due_lengths {
            if let Some(slot) = self.reserve_snapshot(id, initial_state, &tokens[..length]) {
                let row = span.rows.end - 1 - (tokens.len() - length);
                snapshots.push(SnapshotPoint { row, slot });
            }
        }
        StateSlots { from: source_slot, to: own_slot, snapshots }
    }

    pub fn commit(&mut self, id: SequenceId) {
        if let Some(allocation) = self.allocations.get_mut(&id) {
            allocation.source_slot = allocation.own_slot;
        }
        for snapshot in &mut self.snapshots {
            if snapshot.writer == Some(id) {
                snapshot.writer = None;
            }
        }
    }

    pub fn release(&mut self, id: SequenceId) {
        for unfinished in self.snapshots.extract_if(.., |snapshot| snapshot.writer == Some(id)) {
            self.free_slots.release(unfinished.slot);
        }
        if let Some(allocation) = self.allocations.remove(&id) {
            self.free_slots.release(allocation.own_slot);
        }
    }

    pub fn pin(&mut self, id: SequenceId, token_count: usize) -> InitialStateId {
        if let Some(allocation) = self.allocations.remove(&id) {
            self.initial_states.push(SavedState { slot: allocation.own_slot, token_count });
        }
        self.clear_cache();
        self.initial_states.len() - 1
    }

    pub fn clear_cache(&mut self) {
        for allocation in self.allocations.values_mut() {
            allocation.snapshot_lengths.clear();
        }
        for snapshot in &mut self.snapshots {
            snapshot.initial_state = None;
        }
        while self.evict().is_some() {}
    }

    pub fn usage(&self) -> PoolUsage {
        PoolUsage {
            held: self.allocations.len(),
            pinned: self.initial_states.len(),
            cached: self.snapshots.len(),
            free: self.free_slots.available(),
        }
    }
}
