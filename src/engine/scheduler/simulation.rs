//! Runs the scheduler against a simulated cache, which holds at each position the tokens that led to it.

use std::collections::{BTreeMap, HashMap};

use super::{
    batching::{ScheduledBatch, Scheduler},
    request::{EMPTY_STATE, InitialStateId, SequenceId, SequenceRequest},
    store::CacheOptions,
};
use crate::engine::{
    capacity::Capacity,
    config::Precision,
    program::{PAGE_SIZE, PageCopy, SnapshotPoint},
};

/// The memory that the simulated model has.
#[derive(Clone, Copy, Debug)]
pub struct Pools {
    pages: Option<usize>,
    pub snapshots: Option<usize>,
}

pub fn transformer(pages: usize) -> Pools {
    Pools { pages: Some(pages), snapshots: None }
}

pub fn recurrent(snapshots: usize) -> Pools {
    Pools { pages: None, snapshots: Some(snapshots) }
}

pub fn hybrid(pages: usize, snapshots: usize) -> Pools {
    Pools { pages: Some(pages), snapshots: Some(snapshots) }
}

/// Maps each place in memory to the tokens that led to its contents.
struct SimulatedCache {
    /// The key is a page and an offset in it.
    pages: HashMap<(u32, usize), Vec<u32>>,
    slots: HashMap<u32, Vec<u32>>,
}

struct SimulatedRequest {
    tokens: Vec<u32>,
    tokens_left: usize,
}

#[derive(Debug, PartialEq)]
pub struct SpanShape {
    position: usize,
    pub tokens: usize,
    sampled: usize,
}

pub fn span(position: usize, tokens: usize, sampled: usize) -> SpanShape {
    SpanShape { position, tokens, sampled }
}

pub struct SchedulerHarness {
    pub scheduler: Scheduler,
    capacity: Capacity,
    cache: SimulatedCache,
    requests: BTreeMap<SequenceId, SimulatedRequest>,
    reused_tokens: HashMap<SequenceId, usize>,
}

impl SchedulerHarness {
    pub fn new(pools: Pools, max_step_tokens: usize, max_batch: usize) -> Self {
        // There are slots for the empty state and for one pinned prompt.
        let pinned_slots = if pools.snapshots.is_some() { 2 } else { 0 };
        let capacity = Capacity {
            max_step_tokens,
            max_batch,
            max_context: 256,
            pages: pools.pages.unwrap_or(0),
            pinned_pages: 0,
            slots: pools.snapshots.map_or(0, |snapshots| pinned_slots + max_batch + snapshots),
            pinned_slots,
            is_cache_size_fixed: true,
            precision: Precision::Fp16,
        };
        Self {
            scheduler: Scheduler::new(capacity, CacheOptions { prefix_cache: true, preloaded_states: 1 }),
            capacity,
            cache: SimulatedCache { pages: HashMap::new(), slots: [(0, Vec::new())].into() },
            requests: BTreeMap::new(),
            reused_tokens: HashMap::new(),
        }
    }

    pub fn add(&mut self, id: SequenceId, initial_state: InitialStateId, tokens: Vec<u32>, max_tokens: usize) {
        self.requests.insert(id, SimulatedRequest { tokens: tokens.clone(), tokens_left: max_tokens });
        let sample_from = tokens.len() - 1;
        self.scheduler.add(SequenceRequest { id, initial_state, tokens, max_tokens, sample_from });
    }

    /// Schedules and commits a batch, and asserts that each span finds its own past and nobody else's.
    pub fn run_batch(&mut self) -> ScheduledBatch {
        let batch = self.scheduler.schedule();
        for &PageCopy { from, to } in &batch.step.page_copies {
            for offset in 0..PAGE_SIZE {
                let contents = self.cache.pages.get(&(from, offset)).cloned().unwrap_or_default();
                self.cache.pages.insert((to, offset), contents);
            }
        }
        // Spans run in any order, so all of them write before any reads a slot that is not its own.
        let slots_before = self.cache.slots.clone();
        self.write_spans(&batch);
        self.check_reads(&batch, &slots_before);
        for scheduled in &batch.sequences {
            self.reused_tokens.insert(scheduled.id, scheduled.reused_tokens);
        }
        self.scheduler.commit();
        batch
    }

    fn write_spans(&mut self, batch: &ScheduledBatch) {
        for (span, scheduled) in batch.step.spans.iter().zip(&batch.sequences) {
            let tokens = &self.requests[&scheduled.id].tokens;
            let tokens_up_to = |row: usize| tokens[..=span.position + row - span.rows.start].to_vec();
            if self.capacity.slots > 0 {
                for &SnapshotPoint { row, slot } in &span.slots.snapshots {
                    self.cache.slots.insert(slot, tokens_up_to(row));
                }
                self.cache.slots.insert(span.slots.to, tokens_up_to(span.rows.end - 1));
            }
            if self.capacity.pages > 0 {
                for (row, position) in span.rows.clone().zip(span.position..) {
                    let place = (span.pages[position / PAGE_SIZE], position % PAGE_SIZE);
                    self.cache.pages.insert(place, tokens_up_to(row));
                }
            }
        }
    }

    fn check_reads(&self, batch: &ScheduledBatch, slots_before: &HashMap<u32, Vec<u32>>) {
        for (span, scheduled) in batch.step.spans.iter().zip(&batch.sequences) {
            let tokens = &self.requests[&scheduled.id].tokens;
            if self.capacity.slots > 0 {
                let slots = if span.slots.from == span.slots.to { slots_before } else { &self.cache.slots };
                assert_eq!(slots[&span.slots.from], tokens[..span.position]);
            }
            if self.capacity.pages > 0 {
                for position in 0..span.position + span.rows.len() {
                    let place = (span.pages[position / PAGE_SIZE], position % PAGE_SIZE);
                    assert_eq!(self.cache.pages[&place], tokens[..=position]);
                }
            }
        }
    }

    /// Runs a batch, gives a token to each sequence that is due one, and returns the shapes of the spans.
    pub fn step(&mut self) -> Vec<SpanShape> {
        let batch = self.run_batch();
        for scheduled in &batch.sequences {
            if scheduled.sampled_positions.is_empty() {
                continue;
            }
            let token = scheduled.id as u32 % 2;
            let request = self.requests.get_mut(&scheduled.id).unwrap();
            request.tokens.push(token);
            request.tokens_left -= 1;
            if request.tokens_left == 0 {
                self.scheduler.remove(scheduled.id);
            } else {
                self.scheduler.append_token(scheduled.id, token);
            }
        }
        batch
            .step
            .spans
            .iter()
            .map(|scheduled| span(scheduled.position, scheduled.rows.len(), scheduled.sampled))
            .collect()
    }

    /// Schedules a batch that is never committed, and then does what the worker does after a failure.
    pub fn fail_step(&mut self) {
        self.scheduler.schedule();
        for &id in self.requests.keys() {
            self.scheduler.remove(id);
        }
        self.scheduler.clear_cache();
    }

    /// Runs a prompt of `shared` zeros and `unique` other tokens to its end, and returns how many tokens it reused.
    pub fn run_alone(&mut self, id: SequenceId, shared: usize, unique: usize) -> usize {
        let prompt = [vec![0; shared], vec![id as u32 + 2; unique]].concat();
        self.add(id, EMPTY_STATE, prompt, 1);
        while !self.step().is_empty() {}
        self.reused_tokens[&id]
    }
}
