//! A model as a straight list of ops, and the ragged step that an executor runs it on.

use super::weights::Matrix;
use crate::error::Result;

/// Tokens in one page of the KV cache.
pub(super) const PAGE: usize = 32;

/// Runs a [`Program`]. It holds the weights, the activations and the KV cache.
pub(super) trait Executor: Send {
    /// The logits of the step's sampled spans, in order: `[sampled, vocabulary]`.
    fn run(&mut self, step: &Step) -> Result<&[f32]>;

    /// The first `rows` rows of a buffer.
    #[cfg(test)]
    fn peek(&mut self, buffer: BufferId, rows: usize) -> Vec<f32>;
}

pub(super) struct Program {
    pub buffers: Vec<Buffer>,
    /// `[vocabulary, width]`. The host copies a step's rows from the mapped file, so no device holds the table.
    pub embedding: Matrix,
    /// Receives the embeddings.
    pub input: BufferId,
    pub ops: Vec<Op>,
    pub logits: BufferId,
    pub heads: Heads,
    /// RoPE's radians a position, for each pair of a head.
    pub frequencies: Vec<f32>,
}

pub(super) type BufferId = usize;

/// An activation: `[rows, width]`.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub width: usize,
    pub rows: Rows,
    /// Stays f32 at any precision. The residual stream outgrows f16's accuracy.
    pub wide: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Rows {
    /// One for each token of the step.
    Tokens,
    /// One for each span that samples.
    Sampled,
}

#[derive(Clone, Copy, serde::Serialize)]
pub(super) struct Heads {
    pub query: usize,
    pub kv: usize,
    /// A multiple of 4.
    pub size: usize,
}

pub(super) enum Op {
    /// From `Tokens` rows to `Sampled` ones, it also picks out those rows.
    RmsNorm {
        input: BufferId,
        output: BufferId,
        weight: Vec<f32>,
        epsilon: f32,
    },
    Matmul(Matmul),
    /// `qkv` is `[query | key | value]`. Rotates neighbouring pairs of the queries in place, and
    /// stores the rotated keys and the values in a layer's cache.
    RopeAndCache {
        qkv: BufferId,
        layer: usize,
    },
    /// Causal attention of the queries in `qkv` over a layer's cache.
    Attention {
        qkv: BufferId,
        output: BufferId,
        layer: usize,
    },
}

/// `input · weightᵀ + bias`, then the epilogue.
pub(super) struct Matmul {
    pub input: BufferId,
    pub output: BufferId,
    pub weight: Matrix,
    pub bias: Option<Vec<f32>>,
    pub epilogue: Epilogue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Epilogue {
    Store,
    /// Adds to the output: a residual connection.
    Add,
    /// The weight is `[gate; up]`, and the output is `silu(gate) * up`.
    SwiGlu,
}

impl Matmul {
    /// Both executors compute a *panel* at a time: two vectors of `lanes` rows each. They are
    /// neighbours, or under `SwiGlu` a gate and its up, so that the epilogue has both in registers.
    pub fn panels(&self, lanes: usize) -> usize {
        self.weight.rows().div_ceil(2 * lanes)
    }

    /// The weight rows of a panel, with `None` for padding.
    pub fn panel_rows(&self, lanes: usize, panel: usize) -> impl Iterator<Item = Option<usize>> {
        let (rows, gated) = (self.weight.rows(), self.epilogue == Epilogue::SwiGlu);
        (0..2 * lanes).map(move |slot| match gated {
            true => Some(panel * lanes + slot % lanes)
                .filter(|&row| row < rows / 2)
                .map(|row| row + slot / lanes * (rows / 2)),
            false => Some(panel * 2 * lanes + slot).filter(|&row| row < rows),
        })
    }

    /// The bias in the order of the panels' rows.
    pub fn panel_bias(&self, lanes: usize, panels: std::ops::Range<usize>) -> Option<Vec<f32>> {
        let bias = self.bias.as_ref()?;
        Some(
            panels
                .flat_map(|panel| self.panel_rows(lanes, panel))
                .map(|row| row.map_or(0.0, |row| bias[row]))
                .collect(),
        )
    }
}

impl Program {
    pub fn vocabulary(&self) -> usize {
        self.buffers[self.logits].width
    }

    pub fn cache_layers(&self) -> usize {
        self.ops.iter().filter(|op| matches!(op, Op::RopeAndCache { .. })).count()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.ops.iter().map(|op| if let Op::Matmul(matmul) = op { matmul.weight.bytes() } else { 0 }).sum()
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

/// The work of one forward pass: flat tokens, cut into spans.
#[derive(Debug, Default)]
pub(super) struct Step {
    pub tokens: Vec<u32>,
    pub spans: Vec<Span>,
}

/// Consecutive tokens of one request.
#[derive(Debug)]
pub(super) struct Span {
    /// Its tokens in the step.
    pub rows: std::ops::Range<usize>,
    /// The position of the first in its request.
    pub position: usize,
    /// The request's pages, up to that of the span's last token.
    pub pages: Vec<u32>,
    /// Whether the logits after the last token are wanted.
    pub sample: bool,
}

impl Step {
    pub fn sampled_rows(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().filter(|span| span.sample).map(|span| span.rows.end - 1)
    }

    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens.len(),
            Rows::Sampled => self.sampled_rows().count(),
        }
    }

    /// Each token's position in its request, and its slot in the cache.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.spans.iter().flat_map(|span| {
            (span.position..span.position + span.rows.len())
                .map(|at| (at, span.pages[at / PAGE] as usize * PAGE + at % PAGE))
        })
    }
}
