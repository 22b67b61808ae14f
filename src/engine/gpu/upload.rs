//! The one upload of a step. `shaders/common.wgsl` reads this layout.
//!
//! A header of four words, and then: (position, slot, start of page table) for each token; the
//! sampled rows; each token's rotation; the spans' page tables; the tokens' embeddings.

use crate::engine::{
    capacity::Capacity,
    program::{self, Program, Rows, Step},
    weights::Matrix,
};

const HEADER: usize = 4;

pub(super) struct Upload {
    words: Vec<u32>,
    embedding: Matrix,
    frequencies: Vec<f32>,
    /// Words of one token's embedding, padded as the input buffer is.
    stride: usize,
}

impl Upload {
    pub fn new(program: &Program, stride: usize) -> Self {
        Self {
            words: Vec::new(),
            embedding: program.embedding.clone(),
            frequencies: program.frequencies.clone(),
            stride,
        }
    }

    pub fn most_bytes(&self, capacity: &Capacity) -> usize {
        4 * (HEADER + capacity.step_tokens * (4 + 2 * self.frequencies.len() + self.stride) + capacity.pages)
    }

    /// The bytes, and where the embeddings start in them.
    pub fn pack(&mut self, step: &Step) -> (&[u8], usize) {
        let (tokens, sampled, words) = (step.tokens.len(), step.count(Rows::Sampled), &mut self.words);
        let (sampled_at, rotations_at) = (3 * tokens, 3 * tokens + sampled);
        let tables = step.spans.iter().scan(rotations_at + tokens * 2 * self.frequencies.len(), |at, span| {
            *at += span.pages.len();
            Some(std::iter::repeat_n(*at - span.pages.len(), span.rows.len()))
        });
        let places = step.places().zip(tables.flatten()).flat_map(|((position, slot), table)| [position, slot, table]);
        words.clear();
        words.extend(
            [tokens, sampled, sampled_at, rotations_at]
                .into_iter()
                .chain(places)
                .chain(step.sampled_rows())
                .map(|word| word as u32),
        );
        words.extend(
            step.places().flat_map(|(position, _)| program::rotation(&self.frequencies, position)).map(f32::to_bits),
        );
        words.extend(step.spans.iter().flat_map(|span| &span.pages));
        let embeddings_at = words.len();
        words.resize(embeddings_at + tokens * self.stride, 0);
        for (row, &token) in words[embeddings_at..].chunks_mut(self.stride).zip(&step.tokens) {
            self.embedding.read_row(token as usize, bytemuck::cast_slice_mut(row));
        }
        (bytemuck::cast_slice(words), 4 * embeddings_at)
    }
}
