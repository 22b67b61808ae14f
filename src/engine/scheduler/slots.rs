//! A recurrent model's state slots, and the snapshots that let a prompt start where another has been.
//!
//! A state cannot be cut back to a shorter prefix, so snapshots are taken where a later prompt is
//! likely to part: where this one parted from an earlier one, at its end, and at two points on the way.

use std::collections::HashMap;

use super::{Free, LEAST_REUSE, SequenceId, SequenceRequest, SequenceStore, common_prefix};
use crate::engine::program::{self, Span};

pub(super) struct SlotStore {
    free: Free,
    most_snapshots: usize,
    /// The slot of each, and how many tokens it stands for.
    origins: Vec<(u32, usize)>,
    leases: HashMap<SequenceId, SlotLease>,
    /// The least recently used come first.
    snapshots: Vec<Snapshot>,
}

struct Snapshot {
    /// `None` once the cache was cleared.
    origin: Option<usize>,
    tokens: Vec<u32>,
    slot: u32,
    /// The request whose current step writes it.
    writer: Option<SequenceId>,
}

struct SlotLease {
    origin: usize,
    /// Its own slot, and the one that its next span starts from.
    own: u32,
    from: u32,
    /// The lengths at which to take snapshots.
    marks: Vec<usize>,
}

impl SlotStore {
    pub fn new(count: usize, initial: usize, most_snapshots: usize) -> Self {
        let origins = (0..initial as u32).map(|slot| (slot, 0)).collect();
        Self { free: Free::new(initial..count), most_snapshots, origins, leases: HashMap::new(), snapshots: Vec::new() }
    }

    /// Drops the first snapshot that no step is about to read or write.
    fn evict(&mut self) -> bool {
        let is_busy = |one: &Snapshot| one.writer.is_some() || self.leases.values().any(|lease| lease.from == one.slot);
        let found = self.snapshots.iter().position(|one| !is_busy(one));
        found.map(|index| self.free.returned.push(self.snapshots.remove(index).slot)).is_some()
    }

    fn snapshot(&mut self, id: SequenceId, origin: usize, tokens: &[u32]) -> Option<u32> {
        let is_known = self.snapshots.iter().any(|one| one.origin == Some(origin) && one.tokens == tokens);
        if is_known || (self.snapshots.len() >= self.most_snapshots && !self.evict()) {
            return None;
        }
        let slot = self.free.take()?;
        self.snapshots.push(Snapshot { origin: Some(origin), tokens: tokens.to_vec(), slot, writer: Some(id) });
        Some(slot)
    }
}

impl SequenceStore for SlotStore {
    fn admit(&mut self, id: SequenceId, wish: &SequenceRequest, _: &mut Vec<(u32, u32)>) -> Option<usize> {
        let (own, (mut from, mut reused)) = (self.free.take()?, self.origins[wish.origin]);
        // The last token is always computed, as its logits are needed.
        let (end, least) = (wish.tokens.len() - 1, reused + LEAST_REUSE);
        let related = || self.snapshots.iter().enumerate().filter(|(_, one)| one.origin == Some(wish.origin));
        let parting = related().map(|(_, one)| common_prefix(&one.tokens, &wish.tokens[..end])).max().unwrap_or(0);
        let usable = related().filter(|(_, one)| {
            one.writer.is_none() && wish.tokens[..end.min(wish.sample_from)].starts_with(&one.tokens)
        });
        if let Some((index, best)) = usable.max_by_key(|(_, one)| one.tokens.len()) {
            (from, reused) = (best.slot, best.tokens.len());
            self.snapshots[index..].rotate_left(1);
        }
        let guesses = [end - end / 8, end / 2].into_iter().filter(|&mark| mark >= reused.max(parting) + LEAST_REUSE);
        let marks = [parting, end].into_iter().chain(guesses).filter(|&mark| mark > reused && mark >= least);
        // One request must not push out all that the others left.
        let marks = marks.take(self.most_snapshots.div_ceil(2)).collect();
        self.leases.insert(id, SlotLease { origin: wish.origin, own, from, marks });
        Some(reused)
    }

    fn place(&mut self, id: SequenceId, tokens: &[u32], span: &mut Span) {
        let SlotLease { origin, own, from, ref marks } = self.leases[&id];
        let mut due: Vec<usize> =
            marks.iter().copied().filter(|mark| (span.position + 1..=tokens.len()).contains(mark)).collect();
        due.sort_unstable();
        let snapshot =
            |mark| Some((span.rows.end - 1 - (tokens.len() - mark), self.snapshot(id, origin, &tokens[..mark])?));
        span.slots = program::StateSlots { from, to: own, snapshots: due.into_iter().filter_map(snapshot).collect() };
    }

    fn commit(&mut self, id: SequenceId, _: &[u32]) {
        self.leases.entry(id).and_modify(|lease| lease.from = lease.own);
        self.snapshots.iter_mut().for_each(|one| _ = one.writer.take_if(|writer| *writer == id));
    }

    fn release(&mut self, id: SequenceId, _: &[u32]) {
        self.free.returned.extend(self.snapshots.extract_if(.., |one| one.writer == Some(id)).map(|one| one.slot));
        self.free.returned.extend(self.leases.remove(&id).map(|lease| lease.own));
    }

    fn pin(&mut self, id: SequenceId, length: usize) -> usize {
        self.origins.extend(self.leases.remove(&id).map(|lease| (lease.own, length)));
        self.clear();
        self.origins.len() - 1
    }

    fn clear(&mut self) {
        self.leases.values_mut().for_each(|lease| lease.marks.clear());
        self.snapshots.iter_mut().for_each(|one| one.origin = None);
        while self.evict() {}
    }

    fn pinned(&self) -> usize {
        self.origins.len()
    }

    fn usage(&self) -> (usize, usize) {
        (self.origins.len() + self.leases.len(), self.snapshots.len())
    }
}
