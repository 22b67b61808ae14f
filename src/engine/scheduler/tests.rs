//! Tests the scheduler against a simulated cache, which holds at each position the tokens that led to it.

use std::collections::HashMap;

use proptest::prelude::*;

use super::{
    batching::{CacheLayout, ScheduledBatch, Scheduler},
    request::{EMPTY_STATE, InitialStateId, SequenceId, SequenceRequest},
    store::StoreUsage,
};
use crate::{
    engine::{
        capacity::Capacity,
        config::Precision,
        program::{PAGE_SIZE, PageCopy, SnapshotPoint},
    },
    testing,
};

const TRANSFORMER: CacheLayout = CacheLayout::KvPages { prefix_cache: true };
const RECURRENT: CacheLayout = CacheLayout::StateSlots { preloaded_states: 1 };

/// Maps a page and an offset in it to the tokens that led there. A slot counts as a page with one offset.
type SimulatedCache = HashMap<(u32, usize), Vec<u32>>;

struct SimulatedRequest {
    tokens: Vec<u32>,
    tokens_left: usize,
}

#[derive(Debug, PartialEq)]
struct SpanShape {
    position: usize,
    tokens: usize,
    sampled: usize,
}

fn span(position: usize, tokens: usize, sampled: usize) -> SpanShape {
    SpanShape { position, tokens, sampled }
}

struct SchedulerHarness {
    scheduler: Scheduler,
    cache: SimulatedCache,
    requests: HashMap<SequenceId, SimulatedRequest>,
    reused_tokens: HashMap<SequenceId, usize>,
}

impl SchedulerHarness {
    /// For a recurrent model, `cache_pages` is the number of snapshots.
    fn new(layout: CacheLayout, max_step_tokens: usize, max_batch: usize, cache_pages: usize) -> Self {
        let mut capacity = Capacity {
            max_step_tokens,
            max_batch,
            max_context: 256,
            pages: cache_pages,
            pinned_pages: 0,
            is_cache_size_fixed: true,
            precision: Precision::Fp16,
        };
        if let CacheLayout::StateSlots { .. } = layout {
            // There is room for the empty state and for one pinned prompt.
            capacity.pinned_pages = 2;
            capacity.pages += capacity.pinned_pages + max_batch;
        }
        Self {
            scheduler: Scheduler::new(capacity, layout),
            cache: [((0, 0), Vec::new())].into(),
            requests: HashMap::new(),
            reused_tokens: HashMap::new(),
        }
    }

    fn add(&mut self, id: SequenceId, initial_state: InitialStateId, tokens: Vec<u32>, max_tokens: usize) {
        self.requests.insert(id, SimulatedRequest { tokens: tokens.clone(), tokens_left: max_tokens });
        let sample_from = tokens.len() - 1;
        self.scheduler.add(SequenceRequest { id, initial_state, tokens, max_tokens, sample_from, candidates: None });
    }

    /// Schedules and commits a batch, and asserts that each span finds its own past and nobody else's.
    fn run_batch(&mut self) -> ScheduledBatch {
        let batch = self.scheduler.schedule();
        for &PageCopy { from, to } in &batch.step.page_copies {
            for offset in 0..PAGE_SIZE {
                let contents = self.cache.get(&(from, offset)).cloned().unwrap_or_default();
                self.cache.insert((to, offset), contents);
            }
        }
        // Spans run in any order, so all of them write before any reads a slot that is not its own.
        let cache_before = self.cache.clone();
        self.write_spans(&batch);
        self.check_reads(&batch, &cache_before);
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
            if span.pages.is_empty() {
                for &SnapshotPoint { row, slot } in &span.slots.snapshots {
                    self.cache.insert((slot, 0), tokens_up_to(row));
                }
                self.cache.insert((span.slots.to, 0), tokens_up_to(span.rows.end - 1));
            } else {
                for (row, position) in span.rows.clone().zip(span.position..) {
                    self.cache.insert((span.pages[position / PAGE_SIZE], position % PAGE_SIZE), tokens_up_to(row));
                }
            }
        }
    }

    fn check_reads(&self, batch: &ScheduledBatch, cache_before: &SimulatedCache) {
        for (span, scheduled) in batch.step.spans.iter().zip(&batch.sequences) {
            let tokens = &self.requests[&scheduled.id].tokens;
            if span.pages.is_empty() {
                let cache = if span.slots.from == span.slots.to { cache_before } else { &self.cache };
                assert_eq!(cache[&(span.slots.from, 0)], tokens[..span.position]);
            } else {
                for position in 0..span.position + span.rows.len() {
                    assert_eq!(
                        self.cache[&(span.pages[position / PAGE_SIZE], position % PAGE_SIZE)],
                        tokens[..=position]
                    );
                }
            }
        }
    }

    /// Runs a batch, gives a token to each sequence that is due one, and returns the shapes of the spans.
    fn step(&mut self) -> Vec<SpanShape> {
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

    /// Runs a prompt of `shared` zeros and `unique` other tokens to its end, and returns how many tokens it reused.
    fn run_alone(&mut self, id: SequenceId, shared: usize, unique: usize) -> usize {
        let prompt = [vec![0; shared], vec![id as u32 + 2; unique]].concat();
        self.add(id, EMPTY_STATE, prompt, 1);
        while !self.step().is_empty() {}
        self.reused_tokens[&id]
    }
}

#[test]
fn a_long_prompt_never_stalls_a_running_request() {
    let mut harness = SchedulerHarness::new(TRANSFORMER, 8, 4, 100);
    harness.add(0, EMPTY_STATE, vec![1; 3], 10);
    harness.add(1, EMPTY_STATE, vec![2; 14], 10);
    assert_eq!(harness.step(), [span(0, 3, 1), span(0, 5, 0)]);
    assert_eq!(harness.step(), [span(3, 1, 1), span(5, 7, 0)]);
    assert_eq!(harness.step(), [span(4, 1, 1), span(12, 2, 1)]);
}

#[test]
fn a_request_waits_for_a_place_in_the_batch_and_for_pages() {
    for (max_batch, cache_pages) in [(1, 100), (8, 3)] {
        let mut harness = SchedulerHarness::new(TRANSFORMER, 128, max_batch, cache_pages);
        harness.add(0, EMPTY_STATE, vec![1; 4], 40);
        harness.add(1, EMPTY_STATE, vec![1; 5], 40);
        assert_eq!(harness.step(), [span(0, 4, 1)]);
        harness.scheduler.remove(0);
        assert_eq!(harness.step(), [span(0, 5, 1)]);
    }
}

#[test]
fn pages_are_reused_to_the_token_until_they_are_evicted_or_cleared() {
    let mut harness = SchedulerHarness::new(TRANSFORMER, 128, 2, 8);
    assert_eq!(harness.run_alone(0, 90, 10), 0);
    assert_eq!(harness.run_alone(1, 90, 10), 90);
    assert_eq!(harness.run_alone(2, 31, 9), 0);
    assert_eq!(harness.run_alone(3, 70, 0), 69);

    // This prompt fills the cache, and so evicts the shared prefix.
    assert_eq!(harness.run_alone(4, 0, 256), 0);
    assert_eq!(harness.run_alone(5, 90, 10), 0);
    assert_eq!(harness.run_alone(6, 90, 10), 90);

    harness.scheduler.clear_cache();
    assert_eq!(harness.scheduler.running_count(), 0);
    assert_eq!(harness.scheduler.waiting_count(), 0);
    assert_eq!(harness.scheduler.usage(), StoreUsage { kv_pages: 8, ..StoreUsage::default() });
    assert_eq!(harness.run_alone(7, 90, 10), 0);
}

#[test]
fn snapshots_find_the_point_where_prompts_diverge() {
    let mut harness = SchedulerHarness::new(RECURRENT, 128, 2, 8);
    let reused_tokens: Vec<usize> = (0..20).map(|id| harness.run_alone(id, 360, 41)).collect();
    assert_eq!(reused_tokens[..2], [0, 350]);
    assert_eq!(reused_tokens[2..], [360; 18]);
    assert_eq!(harness.scheduler.usage().cached, 8);

    harness.scheduler.clear_cache();
    assert_eq!(harness.run_alone(20, 360, 41), 0);
}

#[derive(Debug)]
struct RandomRequest {
    shared_tokens: usize,
    unique_tokens: usize,
    max_tokens: usize,
    uses_pinned_state: bool,
    /// How many steps run before the next request is added.
    steps_after: usize,
}

prop_compose! {
    fn random_request()(
        shared_tokens in 0usize..80,
        unique_tokens in 1usize..20,
        max_tokens in 1usize..20,
        uses_pinned_state in any::<bool>(),
        steps_after in 0usize..12,
    ) -> RandomRequest {
        RandomRequest { shared_tokens, unique_tokens, max_tokens, uses_pinned_state, steps_after }
    }
}

proptest! {
    #![proptest_config(testing::proptest_config(150))]

    #[test]
    fn every_request_ends_sees_only_its_own_past_and_frees_its_memory(
        requests in prop::collection::vec(random_request(), 1..12),
        is_recurrent: bool,
        max_step_tokens in 4usize..70,
        max_batch in 1usize..6,
        cache_pages in 8usize..14,
        pinned_length in 1usize..50,
    ) {
        let layout = if is_recurrent { RECURRENT } else { TRANSFORMER };
        let mut harness = SchedulerHarness::new(layout, max_step_tokens, max_batch, cache_pages);
        let pinned_tokens = vec![7; pinned_length];
        harness.add(99, EMPTY_STATE, pinned_tokens.clone(), 1);
        while !harness.run_batch().is_empty() {}
        let pinned_state = harness.scheduler.pin_as_initial_state().unwrap();
        let held_before = harness.scheduler.usage().held;

        for (id, request) in (0..).zip(&requests) {
            let prompt = [vec![0; request.shared_tokens], vec![id as u32 % 3; request.unique_tokens]].concat();
            if request.uses_pinned_state {
                harness.add(id, pinned_state, [pinned_tokens.clone(), prompt].concat(), request.max_tokens);
            } else {
                harness.add(id, EMPTY_STATE, prompt, request.max_tokens);
            }
            for _ in 0..request.steps_after {
                let spans = harness.step();
                prop_assert!(spans.len() <= max_batch);
                prop_assert!(spans.iter().map(|span| span.tokens).sum::<usize>() <= max_step_tokens);
            }
            // Some requests see the cache cleared, or are cancelled, soon after they start.
            match request.steps_after {
                1 => harness.scheduler.clear_cache(),
                2 => harness.scheduler.remove(id),
                _ => {}
            }
        }
        while !harness.step().is_empty() {}
        prop_assert_eq!(harness.scheduler.running_count(), 0);
        prop_assert_eq!(harness.scheduler.waiting_count(), 0);
        prop_assert_eq!(harness.scheduler.usage().held, held_before);
    }
}
