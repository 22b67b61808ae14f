//! Decides what each step computes. A plain state machine: no device, clock or thread.
//!
//! One rule is both continuous batching and chunked prefill: a step gives every running request
//! one token, and spends the rest of its budget on prompts.

mod pages;
mod slots;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, ops::Range};

use self::{pages::PageStore, slots::SlotStore};
use super::{
    capacity::Capacity,
    program::{PAGE, Rows, Span, Step},
};

pub(super) type SequenceId = u64;

/// A shorter prefix is not reused: prompts share that much by chance.
const LEAST_REUSE: usize = PAGE;

/// What a request asks of the scheduler. With its output, it fits the pool.
pub(super) struct SequenceRequest {
    /// Where it starts: 0, a tuned state's slot, or what `pin` gave.
    pub origin: usize,
    /// The origin's tokens, then the prompt, which is not empty.
    pub tokens: Vec<u32>,
    pub max_tokens: usize,
    /// The first position whose logits are wanted. Nothing from there on can come from the cache.
    pub sample_from: usize,
    pub candidates: Option<usize>,
}

/// The memory of requests, and the prefixes that it keeps after them.
trait SequenceStore: Send {
    /// Reserves all that a request can need, and says how many of its tokens are computed already.
    fn admit(&mut self, id: SequenceId, wish: &SequenceRequest, copies: &mut Vec<(u32, u32)>) -> Option<usize>;
    /// Tells a span where its memory is. `tokens` are the request's, up to the span's last.
    fn place(&mut self, id: SequenceId, tokens: &[u32], span: &mut Span);
    /// The step that reached the last of `tokens` has succeeded.
    fn commit(&mut self, id: SequenceId, tokens: &[u32]);
    /// Ends a request that has committed `tokens`.
    fn release(&mut self, id: SequenceId, tokens: &[u32]);
    /// Keeps a request's memory for good, as a new origin.
    fn pin(&mut self, id: SequenceId, length: usize) -> usize;
    /// Forgets every prefix, those of running requests too.
    fn clear(&mut self);
    /// The pages or slots that are held by requests and origins, and those that only cache a prefix.
    fn usage(&self) -> (usize, usize);
    /// Those that origins hold.
    fn pinned(&self) -> usize;
}

/// One request's part in a step.
#[derive(Debug, PartialEq)]
pub(super) struct ScheduledSequence {
    pub id: SequenceId,
    /// The positions whose logits the step gives. After its last position, a request must be appended to or removed.
    pub sampled: Range<usize>,
    /// How many tokens it did not have to compute, its origin's included.
    pub reused: usize,
}

pub(super) struct Scheduler {
    capacity: Capacity,
    store: Box<dyn SequenceStore>,
    waiting: VecDeque<(SequenceId, SequenceRequest)>,
    running: Vec<Sequence>,
    copies: Vec<(u32, u32)>,
}

struct Sequence {
    id: SequenceId,
    /// Its tokens go on with what was generated.
    wish: SequenceRequest,
    prompt: usize,
    reused: usize,
    /// How many tokens the finished steps have computed, and how many the current one will have.
    computed: usize,
    planned: usize,
}

impl Scheduler {
    /// A recurrent model has `initial` slots filled from the start, and a transformer has none.
    pub fn new(capacity: Capacity, initial: usize, prefix_cache: bool) -> Self {
        let store: Box<dyn SequenceStore> = match initial {
            0 => Box::new(PageStore::new(capacity.pages, prefix_cache)),
            _ => Box::new(SlotStore::new(capacity.pages, initial, capacity.pages - capacity.pinned - capacity.batch)),
        };
        Self { capacity, store, waiting: VecDeque::new(), running: Vec::new(), copies: Vec::new() }
    }

    pub fn add(&mut self, id: SequenceId, wish: SequenceRequest) {
        self.waiting.push_back((id, wish));
    }

    /// Admits all of them now, or none. Those that wait keep their claim to a slot.
    pub fn add_at_once(&mut self, wishes: Vec<(SequenceId, SequenceRequest)>) -> bool {
        let ids: Vec<SequenceId> = wishes.iter().map(|(id, _)| *id).collect();
        let fits = self.running.len() + self.waiting.len() + ids.len() <= self.capacity.batch
            && wishes.into_iter().all(|(id, wish)| self.admit(id, wish).is_ok());
        ids.into_iter().filter(|_| !fits).for_each(|id| self.remove(id));
        fits
    }

    /// Continues a request with the token that was sampled for it. Until then, steps pass it over.
    pub fn append(&mut self, id: SequenceId, token: u32) {
        if let Some(sequence) = self.running.iter_mut().find(|sequence| sequence.id == id) {
            sequence.wish.tokens.push(token);
        }
    }

    pub fn remove(&mut self, id: SequenceId) {
        self.waiting.retain(|(waiting, _)| *waiting != id);
        for sequence in self.running.extract_if(.., |sequence| sequence.id == id) {
            self.store.release(id, &sequence.wish.tokens[..sequence.computed]);
        }
    }

    /// Turns the only request, whose prompt is computed, into an origin for others.
    pub fn pin(&mut self) -> Option<usize> {
        self.running.pop().map(|sequence| self.store.pin(sequence.id, sequence.computed))
    }

    /// The pages that initial states hold for good.
    pub fn pinned(&self) -> usize {
        self.store.pinned()
    }

    pub fn clear_cache(&mut self) {
        self.store.clear();
    }

    /// The requests that are running and waiting; the pages that are held, and those that only cache a prefix.
    pub fn census(&self) -> [usize; 4] {
        let (held, cached) = self.store.usage();
        [self.running.len(), self.waiting.len(), held, cached]
    }

    /// The next step, which is empty if nothing can go on. Call `commit` if it succeeds.
    pub fn step(&mut self) -> (Step, Vec<ScheduledSequence>) {
        let (mut step, mut turns) = (Step::default(), Vec::new());
        // A request starts to decode only after a step that had room for it and for all that
        // decoded already, so those that decode always fit, unless their callers held them back.
        let (decoding, prefilling): (Vec<_>, Vec<_>) =
            (0..self.running.len()).partition(|&index| self.running[index].computed >= self.running[index].prompt);
        for index in decoding.into_iter().chain(prefilling) {
            turns.extend(self.plan(index, &mut step));
        }
        // Admitting a request only as it starts lets it reuse all that was computed until then.
        while step.tokens.len() < self.capacity.step_tokens
            && step.count(Rows::Sampled) < self.capacity.rows(Rows::Sampled)
            && let Some((id, wish)) = self.waiting.pop_front()
        {
            if let Err(wish) = self.admit(id, wish) {
                self.waiting.push_front((id, wish));
                break;
            }
            turns.extend(self.plan(self.running.len() - 1, &mut step));
        }
        if !turns.is_empty() {
            step.copies = std::mem::take(&mut self.copies);
        }
        (step, turns)
    }

    pub fn commit(&mut self) {
        for sequence in self.running.iter_mut().filter(|sequence| sequence.planned > sequence.computed) {
            sequence.computed = sequence.planned;
            self.store.commit(sequence.id, &sequence.wish.tokens[..sequence.computed]);
        }
    }

    /// Gives a request a slot and all the memory that it can need, so that it is never evicted or starved.
    fn admit(&mut self, id: SequenceId, wish: SequenceRequest) -> Result<(), SequenceRequest> {
        let has_slot = self.running.len() < self.capacity.batch;
        let Some(reused) = has_slot.then(|| self.store.admit(id, &wish, &mut self.copies)).flatten() else {
            return Err(wish);
        };
        self.running.push(Sequence { id, prompt: wish.tokens.len(), wish, reused, computed: reused, planned: reused });
        Ok(())
    }

    fn plan(&mut self, index: usize, step: &mut Step) -> Option<ScheduledSequence> {
        let Sequence { id, ref wish, reused, computed: position, ref mut planned, .. } = self.running[index];
        let (row, first_sampled) = (step.tokens.len(), wish.sample_from.max(position));
        let spare_logits = self.capacity.rows(Rows::Sampled) - step.count(Rows::Sampled);
        *planned = wish.tokens.len().min(position + self.capacity.step_tokens - row).min(first_sampled + spare_logits);
        if *planned == position {
            return None;
        }
        let sampled = first_sampled.min(*planned)..*planned;
        step.tokens.extend(&wish.tokens[position..*planned]);
        let rows = row..step.tokens.len();
        let mut span = Span { rows, position, sampled: sampled.len(), candidates: wish.candidates, ..Span::default() };
        self.store.place(id, &wish.tokens[..*planned], &mut span);
        step.spans.push(span);
        Some(ScheduledSequence { id, sampled, reused })
    }
}

/// Hands out the numbers below a count. Those that come back go out first, so untouched memory stays untouched.
struct Free {
    count: usize,
    returned: Vec<u32>,
    untouched: usize,
}

impl Free {
    fn new(numbers: Range<usize>) -> Self {
        Self { count: numbers.end, returned: Vec::new(), untouched: numbers.start }
    }

    fn left(&self) -> usize {
        self.returned.len() + self.count - self.untouched
    }

    fn take(&mut self) -> Option<u32> {
        self.returned.pop().or_else(|| {
            let number = Some(self.untouched).filter(|&number| number < self.count)?;
            self.untouched += 1;
            Some(number as u32)
        })
    }
}

fn common_prefix(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}
