//! The scheduler against a memory that holds, for each place, the tokens that led to it.

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;
use crate::{engine::config::Precision, testing};

struct Bench {
    scheduler: Scheduler,
    /// By page and place in it. A slot is a page of one place.
    memory: HashMap<(u32, usize), Vec<u32>>,
    /// Each request's tokens, and how many more it is to generate.
    requests: HashMap<SequenceId, (Vec<u32>, usize)>,
    reused: HashMap<SequenceId, usize>,
}

impl Bench {
    fn new(recurrent: bool, step_tokens: usize, batch: usize, pages: usize) -> Self {
        let (pinned, pages) = if recurrent { (2, 2 + batch + pages) } else { (0, pages) };
        let capacity =
            Capacity { step_tokens, batch, context: 256, pages, pinned, pages_fixed: true, precision: Precision::Fp16 };
        let memory = [((0, 0), Vec::new())].into();
        Self {
            scheduler: Scheduler::new(capacity, recurrent.into(), true),
            memory,
            requests: HashMap::new(),
            reused: HashMap::new(),
        }
    }

    fn add(&mut self, id: SequenceId, origin: usize, tokens: Vec<u32>, max_tokens: usize) {
        self.requests.insert(id, (tokens.clone(), max_tokens));
        self.scheduler
            .add(id, SequenceRequest { origin, sample_from: tokens.len() - 1, tokens, max_tokens, candidates: None });
    }

    /// Computes a step, and asserts that each span finds its own past and nobody else's.
    fn compute(&mut self) -> (Step, Vec<ScheduledSequence>) {
        let (step, turns) = self.scheduler.step();
        for (&(from, to), place) in step.copies.iter().flat_map(|copy| (0..PAGE).map(move |place| (copy, place))) {
            self.memory.insert((to, place), self.memory.get(&(from, place)).cloned().unwrap_or_default());
        }
        // Spans run in any order, so all write before any reads a slot that is not its own.
        let before = self.memory.clone();
        for (span, turn) in step.spans.iter().zip(&turns) {
            let past = |row: usize| self.requests[&turn.id].0[..=span.position + row - span.rows.start].to_vec();
            let places = span.rows.clone().zip(span.position..).filter(|_| !span.pages.is_empty());
            self.memory.extend(places.map(|(row, at)| ((span.pages[at / PAGE], at % PAGE), past(row))));
            let saves = span.slots.snapshots.iter().copied().chain([(span.rows.end - 1, span.slots.to)]);
            self.memory.extend(saves.filter(|_| span.pages.is_empty()).map(|(row, slot)| ((slot, 0), past(row))));
        }
        for (span, turn) in step.spans.iter().zip(&turns) {
            let tokens = &self.requests[&turn.id].0;
            self.reused.insert(turn.id, turn.reused);
            if span.pages.is_empty() {
                let memory = if span.slots.from == span.slots.to { &before } else { &self.memory };
                assert_eq!(memory[&(span.slots.from, 0)], tokens[..span.position]);
            }
            for at in (0..span.position + span.rows.len()).filter(|_| !span.pages.is_empty()) {
                assert_eq!(self.memory[&(span.pages[at / PAGE], at % PAGE)], tokens[..=at]);
            }
        }
        self.scheduler.commit();
        (step, turns)
    }

    /// The `(position, tokens, sampled)` of each span.
    fn step(&mut self) -> Vec<(usize, usize, usize)> {
        let (step, turns) = self.compute();
        for turn in turns.iter().filter(|turn| !turn.sampled.is_empty()) {
            let (tokens, left) = self.requests.get_mut(&turn.id).unwrap();
            *left -= 1;
            tokens.push(turn.id as u32 % 2);
            if *left == 0 { self.scheduler.remove(turn.id) } else { self.scheduler.append(turn.id, turn.id as u32 % 2) }
        }
        step.spans.iter().map(|span| (span.position, span.rows.len(), span.sampled)).collect()
    }

    /// Runs a prompt of `shared` zeros and `own` other tokens, and says how many it reused.
    fn alone(&mut self, id: SequenceId, shared: usize, own: usize) -> usize {
        self.add(id, 0, [vec![0; shared], vec![id as u32 + 2; own]].concat(), 1);
        while !self.step().is_empty() {}
        self.reused[&id]
    }
}

#[test]
fn a_long_prompt_never_stalls_a_running_request() {
    let mut bench = Bench::new(false, 8, 4, 100);
    bench.add(0, 0, vec![1; 3], 10);
    bench.add(1, 0, vec![2; 14], 10);
    assert_eq!(bench.step(), [(0, 3, 1), (0, 5, 0)]);
    assert_eq!(bench.step(), [(3, 1, 1), (5, 7, 0)]);
    assert_eq!(bench.step(), [(4, 1, 1), (12, 2, 1)]);
}

#[test]
fn a_request_waits_for_a_slot_and_for_pages() {
    for (batch, pages) in [(1, 100), (8, 3)] {
        let mut bench = Bench::new(false, 128, batch, pages);
        bench.add(0, 0, vec![1; 4], 40);
        bench.add(1, 0, vec![1; 5], 40);
        assert_eq!(bench.step(), [(0, 4, 1)]);
        bench.scheduler.remove(0);
        assert_eq!(bench.step(), [(0, 5, 1)]);
    }
}

#[test]
fn pages_are_reused_to_the_token_until_they_are_evicted_or_cleared() {
    let mut bench = Bench::new(false, 128, 2, 8);
    assert_eq!(
        [bench.alone(0, 90, 10), bench.alone(1, 90, 10), bench.alone(2, 31, 9), bench.alone(3, 70, 0)],
        [0, 90, 0, 69]
    );
    assert_eq!([bench.alone(4, 0, 256), bench.alone(5, 90, 10), bench.alone(6, 90, 10)], [0, 0, 90]);
    bench.scheduler.clear_cache();
    assert_eq!((bench.scheduler.census(), bench.alone(7, 90, 10)), ([0; 4], 0));
}

#[test]
fn snapshots_find_the_point_where_prompts_part() {
    let mut bench = Bench::new(true, 128, 2, 8);
    let reused: Vec<usize> = (0..20).map(|id| bench.alone(id, 360, 41)).collect();
    assert_eq!((&reused[..2], &reused[2..]), (&[0, 350][..], &[360; 18][..]));
    assert_eq!(bench.scheduler.census()[3], 8);
    bench.scheduler.clear_cache();
    assert_eq!(bench.alone(20, 360, 41), 0);
}

proptest! {
    #![proptest_config(testing::seeded(150))]

    #[test]
    fn every_request_ends_sees_only_its_own_past_and_gives_its_memory_back(
        requests in prop::collection::vec((0usize..80, 1usize..20, 1usize..20, any::<bool>(), 0usize..12), 1..12),
        recurrent: bool, chunk in 4usize..70, batch in 1usize..6, pages in 8usize..14, prefix in 1usize..50,
    ) {
        let mut bench = Bench::new(recurrent, chunk, batch, pages);
        bench.add(99, 0, vec![7; prefix], 1);
        while !bench.compute().1.is_empty() {}
        let origin = bench.scheduler.pin().unwrap();
        let pinned = bench.scheduler.census()[2];
        for (id, &(shared, own, output, prefixed, then)) in (0..).zip(&requests) {
            let tokens = [vec![7; if prefixed { prefix } else { 0 }], vec![0; shared], vec![id as u32 % 3; own]].concat();
            bench.add(id, if prefixed { origin } else { 0 }, tokens, output);
            for _ in 0..then {
                let spans = bench.step();
                prop_assert!(spans.len() <= batch && spans.iter().map(|span| span.1).sum::<usize>() <= chunk);
            }
            match then {
                1 => bench.scheduler.clear_cache(),
                2 => bench.scheduler.remove(id),
                _ => {}
            }
        }
        while !bench.step().is_empty() {}
        prop_assert_eq!(&bench.scheduler.census()[..3], [0, 0, pinned]);
    }
}
