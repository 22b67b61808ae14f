//! Defines `Program`: the buffers, weights and ops of one model, independent of any device.

use std::ops::Range;

use super::{
    buffer::{Buffer, BufferId},
    ops::{Op, StateId},
};
use crate::engine::weights::Matrix;

/// A model's forward pass. An architecture builds it, and an executor runs its ops in order.
pub(in crate::engine) struct Program {
    pub buffers: Vec<Buffer>,
    /// The embedding table: `[vocabulary, width]`. The host reads a step's rows from the file, so no device holds it.
    pub embedding: Matrix,
    /// The buffer that receives the embeddings.
    pub input: BufferId,
    pub ops: Vec<Op>,
    /// The buffer that holds the logits after the last op.
    pub logits: BufferId,
    /// The attention heads of a transformer. A recurrent model has none.
    pub heads: Heads,
    /// RoPE's angle in radians per position, for each pair of values in a head.
    pub rope_frequencies: Vec<f32>,
    /// The length of each tensor of a recurrent model's state. Every state slot holds one of each tensor.
    pub state_lengths: Vec<usize>,
    /// The tensors that the first state slots hold from the start. A tensor that is not listed is zero.
    pub initial_states: Vec<Vec<(StateId, Vec<f32>)>>,
    /// The ops of the layers that the `quant` setting covers.
    pub quantized_ops: Range<usize>,
}

/// The head geometry of grouped-query attention. The shader templates read these fields by name.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub(in crate::engine) struct Heads {
    /// The number of query heads, which is a multiple of `kv`.
    pub query: usize,
    /// The number of key and value heads.
    pub kv: usize,
    /// The number of values in one head, which is a multiple of 4.
    pub size: usize,
}

impl Program {
    /// Returns whether a sequence needs a state slot. It may need KV pages too.
    pub fn has_state(&self) -> bool {
        !self.state_lengths.is_empty()
    }

    /// Returns whether a sequence needs KV pages. It may need a state slot too.
    pub fn has_kv_cache(&self) -> bool {
        self.cache_layers() > 0
    }

    /// Returns the number of layers that have a KV cache.
    pub fn cache_layers(&self) -> usize {
        self.ops.iter().filter(|op| matches!(op, Op::Rope(_))).count()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.ops.iter().map(Op::weight_bytes).sum()
    }

    /// Returns RoPE's cosine and sine at `position`, in turn, for each pair of values in a head.
    ///
    /// The host computes them, because a GPU's own sine is too coarse at large positions.
    pub fn rope_rotation(&self, position: usize) -> impl Iterator<Item = f32> {
        self.rope_frequencies.iter().flat_map(move |frequency| {
            // The product is rounded to f32, as it was in training.
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            [cos as f32, sin as f32]
        })
    }
}
