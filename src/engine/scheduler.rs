//! Decides what each step computes. A plain state machine: no device, clock or thread.
//!
//! One rule is both continuous batching and chunked prefill: a step gives every running request
//! one token, and spends the rest of its budget on prompts.

use std::collections::VecDeque;

use super::{
    capacity::Capacity,
    program::{PAGE, Span, Step},
};

pub(super) type Id = u64;

pub(super) struct Scheduler {
    capacity: Capacity,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    /// Pages that were used and given back. They go out first, so untouched memory stays untouched.
    recycled: Vec<u32>,
    /// Pages from this one up were never used.
    untouched: usize,
}

struct Sequence {
    id: Id,
    /// The prompt, then what was generated.
    tokens: Vec<u32>,
    prompt: usize,
    /// How many tokens are in the cache.
    computed: usize,
    pages_needed: usize,
    pages: Vec<u32>,
}

impl Scheduler {
    pub fn new(capacity: Capacity) -> Self {
        Self { capacity, waiting: VecDeque::new(), running: Vec::new(), recycled: Vec::new(), untouched: 0 }
    }

    /// The prompt is not empty, and with its output it fits the pool.
    pub fn add(&mut self, id: Id, prompt: Vec<u32>, max_tokens: usize) {
        // The last token is sampled but never computed.
        let pages_needed = (prompt.len() + max_tokens - 1).div_ceil(PAGE);
        self.waiting.push_back(Sequence {
            id,
            prompt: prompt.len(),
            tokens: prompt,
            computed: 0,
            pages_needed,
            pages: Vec::new(),
        });
    }

    /// Continues a request with the token that was sampled for it.
    pub fn append(&mut self, id: Id, token: u32) {
        if let Some(sequence) = self.running.iter_mut().find(|sequence| sequence.id == id) {
            sequence.tokens.push(token);
        }
    }

    pub fn remove(&mut self, id: Id) {
        self.waiting.retain(|sequence| sequence.id != id);
        for sequence in self.running.extract_if(.., |sequence| sequence.id == id) {
            self.recycled.extend(sequence.pages.iter().rev());
        }
    }

    /// The next step, and the requests of its sampled rows. Each of those must then be appended to or removed.
    pub fn step(&mut self) -> (Step, Vec<Id>) {
        self.admit();
        let (mut step, mut sampled) = (Step::default(), Vec::new());
        // A request starts to decode only after a step that had room for it and for all that
        // decoded already, so those that decode always fit.
        let (decoding, prefilling): (Vec<_>, Vec<_>) =
            self.running.iter_mut().partition(|sequence| sequence.computed >= sequence.prompt);
        for sequence in decoding.into_iter().chain(prefilling) {
            let (row, position) = (step.tokens.len(), sequence.computed);
            let count = (sequence.tokens.len() - position).min(self.capacity.step_tokens - row);
            if count == 0 {
                continue;
            }
            sequence.computed += count;
            let sample = sequence.computed == sequence.tokens.len();
            step.tokens.extend(&sequence.tokens[position..sequence.computed]);
            let pages = sequence.pages[..sequence.computed.div_ceil(PAGE)].to_vec();
            step.spans.push(Span { rows: row..row + count, position, pages, sample });
            sampled.extend(sample.then_some(sequence.id));
        }
        (step, sampled)
    }

    /// In order of arrival, and with all the memory that it can need: nothing is ever evicted or starved.
    fn admit(&mut self) {
        while self.running.len() < self.capacity.batch {
            let free = self.free_pages();
            let Some(mut sequence) = self.waiting.pop_front_if(|next| next.pages_needed <= free) else { break };
            sequence.pages = (0..sequence.pages_needed).map(|_| self.take_page()).collect();
            self.running.push(sequence);
        }
    }

    fn free_pages(&self) -> usize {
        self.recycled.len() + self.capacity.pages - self.untouched
    }

    fn take_page(&mut self) -> u32 {
        self.recycled.pop().unwrap_or_else(|| {
            self.untouched += 1;
            self.untouched as u32 - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::{engine::config::Precision, testing};

    fn scheduler(step_tokens: usize, batch: usize, pages: usize) -> Scheduler {
        Scheduler::new(Capacity { step_tokens, batch, pages, pages_fixed: true, precision: Precision::Fp16 })
    }

    fn shape(step: &Step) -> Vec<(usize, usize, bool)> {
        step.spans.iter().map(|span| (span.position, span.rows.len(), span.sample)).collect()
    }

    #[test]
    fn a_long_prompt_never_stalls_a_running_request() {
        let mut scheduler = scheduler(8, 4, 100);
        scheduler.add(0, vec![1; 3], 10);
        scheduler.add(1, vec![2; 14], 10);
        assert_eq!(shape(&scheduler.step().0), [(0, 3, true), (0, 5, false)]);
        scheduler.append(0, 9);
        assert_eq!(shape(&scheduler.step().0), [(3, 1, true), (5, 7, false)]);
        scheduler.append(0, 9);
        let (step, sampled) = scheduler.step();
        assert_eq!((step.tokens, sampled), (vec![9, 2, 2], vec![0, 1]));
    }

    #[test]
    fn a_request_waits_for_a_slot_and_for_pages() {
        for (batch, pages) in [(1, 100), (8, 3)] {
            let mut scheduler = scheduler(128, batch, pages);
            scheduler.add(0, vec![1; 4], 40);
            scheduler.add(1, vec![1; 4], 40);
            assert_eq!(scheduler.step().1, [0]);
            scheduler.remove(0);
            assert_eq!(scheduler.step().1, [1]);
        }
    }

    proptest! {
        #![proptest_config(testing::seeded(100))]

        #[test]
        fn every_request_ends_within_the_limits_and_no_page_is_shared_or_lost(
            requests in prop::collection::vec((1usize..90, 1usize..30), 1..12),
            chunk in 1usize..40, batch in 1usize..6, pages in 4usize..12,
        ) {
            let mut scheduler = scheduler(chunk, batch, pages);
            for (id, &(prompt, output)) in requests.iter().enumerate() {
                scheduler.add(id as Id, vec![0; prompt], output);
            }
            let mut left: Vec<usize> = requests.iter().map(|request| request.1).collect();
            let mut decoding = Vec::new();
            while left.iter().any(|&tokens| tokens > 0) {
                let (step, sampled) = scheduler.step();
                prop_assert!((1..=chunk).contains(&step.tokens.len()) && step.spans.len() <= batch);
                prop_assert!(decoding.iter().all(|id| sampled.contains(id)));
                let mut seen = HashSet::new();
                prop_assert!(step.spans.iter().flat_map(|span| &span.pages).all(|&page| seen.insert(page) && (page as usize) < pages));
                decoding.clear();
                for id in sampled {
                    left[id as usize] -= 1;
                    if left[id as usize] == 0 {
                        scheduler.remove(id);
                    } else {
                        scheduler.append(id, 0);
                        decoding.push(id);
                    }
                }
            }
            prop_assert_eq!(scheduler.free_pages(), pages);
        }
    }
}
