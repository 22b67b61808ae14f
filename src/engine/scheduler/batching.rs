//! Chooses the sequences and the tokens of each step.
//!
//! One rule provides both continuous batching and chunked prefill: a step gives every decoding sequence one token, and
//! spends the rest of its token budget on prompts.

use std::{collections::VecDeque, ops::Range};

use super::{
    request::{InitialStateId, SequenceId, SequenceRequest},
    store::{CacheOptions, SequenceStore},
    usage::StoreUsage,
};
use crate::engine::{
    capacity::Capacity,
    program::{PageCopy, Rows, Span, Step},
};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Admission {
    Admitted,
    NoRoom,
}

/// The work of one step.
#[derive(Default)]
pub(in crate::engine) struct ScheduledBatch {
    /// The executor's input.
    pub step: Step,
    /// The sequence behind each of the step's spans, in the same order.
    pub sequences: Vec<ScheduledSequence>,
}

impl ScheduledBatch {
    pub fn is_empty(&self) -> bool {
        self.sequences.is_empty()
    }
}

/// One sequence's part in a step.
#[derive(Debug, PartialEq)]
pub(in crate::engine) struct ScheduledSequence {
    pub id: SequenceId,
    /// The positions whose logits the step returns. After its last position, a sequence must be extended or removed.
    pub sampled_positions: Range<usize>,
    /// How many tokens the sequence did not have to compute, including those of its initial state.
    pub reused_tokens: usize,
}

struct RunningSequence {
    /// The request, with the generated tokens appended to its own.
    request: SequenceRequest,
    prompt_tokens: usize,
    reused_tokens: usize,
    /// How many tokens the committed steps have computed.
    computed_tokens: usize,
    /// How many tokens will have been computed once the current step succeeds.
    scheduled_tokens: usize,
}

impl RunningSequence {
    fn is_decoding(&self) -> bool {
        self.computed_tokens >= self.prompt_tokens
    }

    fn computed(&self) -> &[u32] {
        &self.request.tokens[..self.computed_tokens]
    }
}

pub(in crate::engine) struct Scheduler {
    capacity: Capacity,
    store: SequenceStore,
    waiting: VecDeque<SequenceRequest>,
    running: Vec<RunningSequence>,
    /// The page copies that newly admitted sequences need before the next step.
    pending_copies: Vec<PageCopy>,
}

impl Scheduler {
    pub fn new(capacity: Capacity, options: CacheOptions) -> Self {
        let store = SequenceStore::new(capacity, options);
        Self { capacity, store, waiting: VecDeque::new(), running: Vec::new(), pending_copies: Vec::new() }
    }

    /// Puts a request at the back of the queue.
    pub fn add(&mut self, request: SequenceRequest) {
        self.waiting.push_back(request);
    }

    /// Admits all of the requests now or none of them. Queued requests keep their claim to a place in the batch.
    pub fn admit_all(&mut self, requests: Vec<SequenceRequest>) -> Admission {
        if self.running.len() + self.waiting.len() + requests.len() > self.capacity.max_batch {
            return Admission::NoRoom;
        }
        let ids: Vec<SequenceId> = requests.iter().map(|request| request.id).collect();
        for request in requests {
            if self.try_admit(request).is_err() {
                for id in ids {
                    self.remove(id);
                }
                return Admission::NoRoom;
            }
        }
        Admission::Admitted
    }

    /// Returns the next batch, which is empty if no sequence can continue. Call `commit` if its step succeeds.
    pub fn schedule(&mut self) -> ScheduledBatch {
        let mut batch = ScheduledBatch::default();
        self.schedule_running(&mut batch);
        self.schedule_waiting(&mut batch);
        if !batch.is_empty() {
            batch.step.page_copies = std::mem::take(&mut self.pending_copies);
        }
        batch
    }

    /// Records that the step of the last batch has succeeded.
    pub fn commit(&mut self) {
        for sequence in &mut self.running {
            if sequence.scheduled_tokens > sequence.computed_tokens {
                sequence.computed_tokens = sequence.scheduled_tokens;
                self.store.commit(sequence.request.id, sequence.computed());
            }
        }
    }

    /// Continues a sequence with the token that was sampled for it. Until then, steps skip the sequence.
    pub fn append_token(&mut self, id: SequenceId, token: u32) {
        if let Some(sequence) = self.running.iter_mut().find(|sequence| sequence.request.id == id) {
            sequence.request.tokens.push(token);
        }
    }

    /// Ends a sequence, whether it is running or waiting.
    pub fn remove(&mut self, id: SequenceId) {
        self.waiting.retain(|request| request.id != id);
        for sequence in self.running.extract_if(.., |sequence| sequence.request.id == id) {
            self.store.release(id, sequence.computed());
        }
    }

    /// Turns the only running sequence, whose prompt is computed, into an initial state for others.
    pub fn pin_as_initial_state(&mut self) -> Option<InitialStateId> {
        let sequence = self.running.pop()?;
        self.store.pin(sequence.request.id, sequence.computed_tokens)
    }

    pub fn clear_cache(&mut self) {
        self.store.clear_cache();
    }

    pub fn running_count(&self) -> usize {
        self.running.len()
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub fn usage(&self) -> StoreUsage {
        self.store.usage()
    }

    /// Schedules the decoding sequences, and then those that are still in their prefill.
    ///
    /// A sequence starts to decode only after a step that had room for it and for all that were decoding already. So
    /// the decoding sequences always fit, unless their callers paused them.
    fn schedule_running(&mut self, batch: &mut ScheduledBatch) {
        for index in 0..self.running.len() {
            if self.running[index].is_decoding() {
                self.schedule_sequence(index, batch);
            }
        }
        for index in 0..self.running.len() {
            if !self.running[index].is_decoding() {
                self.schedule_sequence(index, batch);
            }
        }
    }

    /// Admits queued requests in order, for as long as the step and the cache have room.
    ///
    /// Admitting a request only in the step that starts it lets it reuse all that was computed until then.
    fn schedule_waiting(&mut self, batch: &mut ScheduledBatch) {
        while self.token_budget(&batch.step) > 0
            && self.logits_budget(&batch.step) > 0
            && let Some(request) = self.waiting.pop_front()
        {
            if let Err(request) = self.try_admit(request) {
                self.waiting.push_front(request);
                break;
            }
            self.schedule_sequence(self.running.len() - 1, batch);
        }
    }

    /// Adds as many of a running sequence's uncomputed tokens to the batch as its budgets allow.
    fn schedule_sequence(&mut self, index: usize, batch: &mut ScheduledBatch) {
        let token_budget = self.token_budget(&batch.step);
        let logits_budget = self.logits_budget(&batch.step);
        let sequence = &mut self.running[index];
        let request = &sequence.request;

        let start = sequence.computed_tokens;
        let first_sampled = request.sample_from.max(start);
        let end = request.tokens.len().min(start + token_budget).min(first_sampled + logits_budget);
        sequence.scheduled_tokens = end;
        if end == start {
            return;
        }

        let sampled_positions = first_sampled.min(end)..end;
        let first_row = batch.step.tokens.len();
        batch.step.tokens.extend(&request.tokens[start..end]);
        let mut span = Span {
            rows: first_row..batch.step.tokens.len(),
            position: start,
            sampled: sampled_positions.len(),
            ..Span::default()
        };
        self.store.assign_memory(request.id, &request.tokens[..end], &mut span);
        batch.step.spans.push(span);
        batch.sequences.push(ScheduledSequence {
            id: request.id,
            sampled_positions,
            reused_tokens: sequence.reused_tokens,
        });
    }

    /// Returns how many more tokens a step can take.
    fn token_budget(&self, step: &Step) -> usize {
        self.capacity.max_step_tokens - step.tokens.len()
    }

    /// Returns how many more rows of logits a step can return.
    fn logits_budget(&self, step: &Step) -> usize {
        self.capacity.rows(Rows::Sampled) - step.row_count(Rows::Sampled)
    }

    /// Gives a request a place in the batch and all the memory that it can need, so that it is never preempted or
    /// starved. Returns the request if there is no room.
    fn try_admit(&mut self, request: SequenceRequest) -> Result<(), SequenceRequest> {
        if self.running.len() >= self.capacity.max_batch {
            return Err(request);
        }
        let Some(reused_tokens) = self.store.allocate(&request, &mut self.pending_copies) else {
            return Err(request);
        };
        self.running.push(RunningSequence {
            prompt_tokens: request.tokens.len(),
            request,
            reused_tokens,
            computed_tokens: reused_tokens,
            scheduled_tokens: reused_tokens,
        });
        Ok(())
    }
}
