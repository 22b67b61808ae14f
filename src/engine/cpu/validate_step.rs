//! Checks each step against the executor's capacity before the kernels index memory with it.
//!
//! The scheduler only makes valid steps, so a failure here is a bug in the engine. The checks read each token and each
//! page table entry once, and sort a few numbers for each span.

use crate::{
    engine::{
        capacity::Capacity,
        program::{PAGE_SIZE, PageCopy, Program, Rows, Step},
    },
    error::{Error, Result},
};

/// Validates the steps of one program.
pub(super) struct StepValidator {
    capacity: Capacity,
    vocabulary: usize,
    has_kv_cache: bool,
    has_state: bool,
    /// The pages or state slots that the current step writes. The list is kept to save an allocation in each step.
    written: Vec<u32>,
}

impl StepValidator {
    pub fn new(program: &Program, capacity: Capacity) -> Self {
        Self {
            capacity,
            vocabulary: program.embedding.rows(),
            has_kv_cache: program.has_kv_cache(),
            has_state: program.has_state(),
            written: Vec::new(),
        }
    }

    /// Returns an error that names the cause if the step is invalid.
    ///
    /// In a valid step:
    /// - the tokens and the sampled rows fit the buffers, and every token has an embedding;
    /// - the spans are not empty and cover the tokens in order, so each row belongs to exactly one span;
    /// - each span has a page for each of its positions, all pages exist, and no page is written twice, so the tokens'
    ///   cache slots are distinct;
    /// - all state slots exist, no slot is written twice, and a span reads a written slot only if that is its own `to`.
    pub fn validate(&mut self, step: &Step) -> Result<()> {
        self.check(step).map_err(|cause| Error::unavailable(format!("the engine made an invalid step: {cause}")))
    }

    fn check(&mut self, step: &Step) -> Result<(), String> {
        self.check_tokens(&step.tokens)?;
        self.check_spans(step)?;
        if self.has_kv_cache {
            self.check_pages(step)?;
        }
        if self.has_state {
            self.check_state_slots(step)?;
        }
        Ok(())
    }

    fn check_tokens(&self, tokens: &[u32]) -> Result<(), String> {
        let max_tokens = self.capacity.rows(Rows::Tokens);
        if tokens.len() > max_tokens {
            return Err(format!("{} tokens exceed the capacity of {max_tokens}", tokens.len()));
        }
        match tokens.iter().find(|&&token| token as usize >= self.vocabulary) {
            Some(token) => Err(format!("token id {token} is outside the vocabulary of {}", self.vocabulary)),
            None => Ok(()),
        }
    }

    fn check_spans(&self, step: &Step) -> Result<(), String> {
        let mut next_row = 0;
        for (index, span) in step.spans.iter().enumerate() {
            if span.rows.is_empty() {
                return Err(format!("span {index} is empty"));
            }
            if span.rows.start != next_row {
                return Err(format!("span {index} starts at row {}, but must start at {next_row}", span.rows.start));
            }
            if span.sampled > span.rows.len() {
                return Err(format!("span {index} samples {} of its {} tokens", span.sampled, span.rows.len()));
            }
            next_row = span.rows.end;
        }
        if next_row != step.tokens.len() {
            return Err(format!("the spans cover {next_row} rows, but there are {} tokens", step.tokens.len()));
        }

        let sampled = step.row_count(Rows::Sampled);
        let max_sampled = self.capacity.rows(Rows::Sampled);
        if sampled > max_sampled {
            return Err(format!("{sampled} sampled rows exceed the capacity of {max_sampled}"));
        }
        Ok(())
    }

    fn check_pages(&mut self, step: &Step) -> Result<(), String> {
        for &PageCopy { from, to } in &step.page_copies {
            check_in_pool("page", from.max(to), self.capacity.pages)?;
        }

        self.written.clear();
        for (index, span) in step.spans.iter().enumerate() {
            let end_position = span.position.saturating_add(span.rows.len());
            let Some(written_pages) = span.pages.get(span.position / PAGE_SIZE..end_position.div_ceil(PAGE_SIZE))
            else {
                return Err(format!("span {index} has too few pages for {end_position} tokens"));
            };
            self.written.extend(written_pages);
            if let Some(&highest_page) = span.pages.iter().max() {
                check_in_pool("page", highest_page, self.capacity.pages)?;
            }
        }
        self.sort_and_check_writes("page")
    }

    fn check_state_slots(&mut self, step: &Step) -> Result<(), String> {
        self.written.clear();
        for span in &step.spans {
            self.written.push(span.slots.to);
            self.written.extend(span.slots.snapshots.iter().map(|snapshot| snapshot.slot));
        }
        self.sort_and_check_writes("state slot")?;
        if let Some(&highest_slot) = self.written.last() {
            check_in_pool("state slot", highest_slot, self.capacity.slots)?;
        }

        for (index, span) in step.spans.iter().enumerate() {
            let source = span.slots.from;
            check_in_pool("state slot", source, self.capacity.slots)?;
            if source != span.slots.to && self.written.binary_search(&source).is_ok() {
                return Err(format!("span {index} reads state slot {source}, which the step overwrites"));
            }
        }
        Ok(())
    }

    /// Sorts `self.written`, and checks that it has no duplicate. `kind` says what the numbers stand for.
    fn sort_and_check_writes(&mut self, kind: &str) -> Result<(), String> {
        self.written.sort_unstable();
        match self.written.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("{kind} {} is written twice", pair[0])),
            None => Ok(()),
        }
    }
}

fn check_in_pool(kind: &str, number: u32, pool_size: usize) -> Result<(), String> {
    if number as usize >= pool_size {
        return Err(format!("{kind} {number} is outside the pool of {pool_size}"));
    }
    Ok(())
}
