//! A model as a straight list of ops, and the ragged step that an executor runs it on.

mod matmul;
mod ops;
mod step;

use std::time::Duration;

pub(super) use self::{matmul::*, ops::*, step::*};
use super::weights::Matrix;
use crate::error::Result;

/// Tokens in one page of the KV cache.
pub(super) const PAGE: usize = 32;

/// Runs a [`Program`]. It holds the weights, the activations, and the KV cache or the recurrent states.
pub(super) trait Executor: Send {
    /// The logits of the step's sampled rows, in order.
    ///
    /// With `times`, it adds each op's time to that op's place, and the time of picking tokens to the last.
    fn run(&mut self, step: &Step, times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>>;

    /// The bytes that it allocated for an op's weights.
    fn weight_bytes(&self, op: usize) -> u64;

    /// The first `rows` rows of a buffer.
    #[cfg(test)]
    fn peek(&mut self, buffer: BufferId, rows: usize) -> Vec<f32>;
}

pub(super) struct Program {
    pub buffers: Vec<Buffer>,
    /// `[vocabulary, width]`. The host reads a step's rows from the file, so no device holds the table.
    pub embedding: Matrix,
    /// Receives the embeddings.
    pub input: BufferId,
    pub ops: Vec<Op>,
    pub logits: BufferId,
    /// A transformer's attention.
    pub heads: Heads,
    /// RoPE's radians a position, for each pair of a head.
    pub frequencies: Vec<f32>,
    /// The length of each tensor of a recurrent model's state. Every slot has one of each.
    pub states: Vec<usize>,
    /// What the first slots hold from the start. A tensor that is not listed is zero.
    pub initial: Vec<Vec<(StateId, Vec<f32>)>>,
    /// The ops of the layers that `quant` covers.
    pub quantized: std::ops::Range<usize>,
}

pub(super) type BufferId = usize;
pub(super) type StateId = usize;

/// An activation: `[rows, width]`.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub width: usize,
    pub rows: Rows,
    /// Stays f32 at any precision, as its values outgrow f16's range or accuracy.
    pub wide: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Rows {
    /// One for each token of the step.
    Tokens,
    /// One for each token whose logits are wanted.
    Sampled,
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub(super) struct Heads {
    pub query: usize,
    pub kv: usize,
    /// A multiple of 4.
    pub size: usize,
}

impl Program {
    pub fn is_recurrent(&self) -> bool {
        !self.states.is_empty()
    }

    pub fn cache_layers(&self) -> usize {
        self.ops.iter().filter(|op| matches!(op, Op::Rope(_))).count()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.ops.iter().map(Op::weight_bytes).sum()
    }
}

/// `(cos, sin)` for each pair of a head. A GPU's own sine is too coarse at large positions.
pub(super) fn rotation(frequencies: &[f32], position: usize) -> impl Iterator<Item = f32> {
    frequencies.iter().flat_map(move |frequency| {
        // The product is rounded to f32, as it was in training.
        let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
        [cos as f32, sin as f32]
    })
}
