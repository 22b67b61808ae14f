//! The one upload of a step. `shaders/common.wgsl` reads this layout.
//!
//! After the header come three words for each token, and the sampled rows. A transformer goes on with
//! each token's rotation and the spans' page tables, and a recurrent model with four words for each
//! span. Last come the tokens' embeddings.

use crate::{
    engine::{
        capacity::Capacity,
        program::{self, PAGE, Program, Rows, Span, Step},
    },
    error::Result,
};

const HEADER: usize = 7;
const NO_SLOT: u32 = u32::MAX;

/// What decides which kernels a step runs.
#[derive(Clone, Copy)]
pub(super) struct StepShape {
    pub tokens: usize,
    pub sampled: usize,
    pub spans: usize,
    /// How many of each row's logits the device picks out. Zero if no span wants that.
    pub candidates: usize,
    /// How many workgroups share the context of a token and head.
    pub splits: usize,
}

impl StepShape {
    pub fn new(step: &Step, splits: usize) -> Self {
        let candidates =
            step.spans.iter().filter(|span| span.sampled > 0).filter_map(|span| span.candidates).max().unwrap_or(0);
        Self {
            tokens: step.tokens.len(),
            sampled: step.count(Rows::Sampled),
            spans: step.spans.len(),
            candidates,
            splits,
        }
    }

    pub fn rows(&self, rows: Rows) -> usize {
        if rows == Rows::Tokens { self.tokens } else { self.sampled }
    }
}

pub(super) struct Upload {
    words: Vec<u32>,
    /// Words of one token's embedding, padded as the input buffer is.
    stride: usize,
}

impl Upload {
    pub fn new(stride: usize) -> Self {
        Self { words: Vec::new(), stride }
    }

    /// Requests can share pages, so their tables together may be longer than the pool.
    pub fn most_bytes(&self, program: &Program, capacity: &Capacity) -> usize {
        let table = if program.is_recurrent() { 4 } else { capacity.pages.min(capacity.context.div_ceil(PAGE)) };
        let tables = capacity.batch.min(capacity.step_tokens) * table;
        (4 * (HEADER + capacity.step_tokens * (4 + 2 * program.frequencies.len() + self.stride) + tables))
            .next_multiple_of(8)
    }

    /// The bytes, and where the embeddings start in them.
    pub fn pack(&mut self, program: &Program, step: &Step, shape: StepShape) -> Result<(&[u8], usize)> {
        let (StepShape { tokens, sampled, spans, candidates, splits }, words) = (shape, &mut self.words);
        let (sampled_at, rotations_at) = (3 * tokens, 3 * tokens + sampled);
        words.clear();
        words.extend([tokens, sampled, spans, candidates, splits, sampled_at, rotations_at].map(|word| word as u32));
        if program.is_recurrent() {
            for (span, index) in step.spans.iter().zip(0..) {
                words.extend(span.rows.clone().flat_map(|row| [index, span.slots.snapshot(row).unwrap_or(NO_SLOT), 0]));
            }
            words.extend(step.sampled_rows().map(|row| row as u32));
            let span_words =
                |Span { rows, slots, .. }: &Span| [rows.start as u32, rows.end as u32, slots.from, slots.to];
            words.extend(step.spans.iter().flat_map(span_words));
        } else {
            let tables = step.spans.iter().scan(rotations_at + tokens * 2 * program.frequencies.len(), |at, span| {
                *at += span.pages.len();
                Some(std::iter::repeat_n(*at - span.pages.len(), span.rows.len()))
            });
            let places =
                step.places().zip(tables.flatten()).flat_map(|((position, slot), table)| [position, slot, table]);
            words.extend(places.chain(step.sampled_rows()).map(|word| word as u32));
            let rotations = step.places().flat_map(|(position, _)| program::rotation(&program.frequencies, position));
            words.extend(rotations.map(f32::to_bits));
            words.extend(step.spans.iter().flat_map(|span| &span.pages));
        }
        let embeddings_at = words.len();
        words.resize(embeddings_at + tokens * self.stride, 0);
        for (row, &token) in words[embeddings_at..].chunks_mut(self.stride).zip(&step.tokens) {
            program.embedding.read_row(token as usize, bytemuck::cast_slice_mut(row))?;
        }
        Ok((bytemuck::cast_slice(words), 4 * embeddings_at))
    }
}
