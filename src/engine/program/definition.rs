//! Defines `Program`: the buffers, weights and ops of one model, independent of any device.

use std::ops::Range;

use super::{
    buffer::{Buffer, BufferId, Routing, Rows, StateId},
    ops::Op,
};
use crate::{engine::weights::Matrix, error::Result};

/// A model's forward pass. An architecture builds it, and an executor runs its ops in order.
pub(in crate::engine) struct Program {
    pub buffers: Vec<Buffer>,
    /// The embedding table: `[vocabulary, width]`. The host reads a step's rows from the file, so no device holds it.
    pub embedding: Matrix,
    /// Each embedding is multiplied by this number.
    pub embedding_scale: f32,
    /// The buffer that receives the embeddings.
    pub input: BufferId,
    pub ops: Vec<Op>,
    /// The buffer that holds the logits after the last op.
    pub logits: BufferId,
    /// The heads of the layers that have a KV cache. RWKV has none.
    pub heads: Heads,
    /// Each `Rope` op names one of these tables.
    pub rope_tables: Vec<RopeTable>,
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

/// The rotations that RoPE applies in some of a model's layers.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::engine) struct RopeTable {
    /// The angle in radians per position, for each of a head's first pairs of values. Any other pairs stay as they are.
    pub frequencies: Vec<f32>,
    /// Each rotated pair is also multiplied by this number, which is 1 except under YaRN.
    pub attention_factor: f32,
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

    /// Returns the sizes of the model's mixture of experts, if it has one.
    pub fn routing(&self) -> Option<Routing> {
        self.buffers.iter().find_map(|buffer| match buffer.rows {
            Rows::Routed(routing) => Some(routing),
            Rows::Tokens | Rows::Sampled => None,
        })
    }

    /// Returns whether an RMS norm writes a buffer. An executor may fuse that norm into a matmul, and never store it.
    pub fn is_rms_norm_output(&self, buffer: BufferId) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Norm(norm) if norm.output == buffer && norm.bias.is_none()))
    }

    pub fn weight_bytes(&self) -> u64 {
        self.ops.iter().map(Op::weight_bytes).sum()
    }

    /// Writes a token's embedding to the start of `out`.
    pub fn read_embedding(&self, token: u32, out: &mut [f32]) -> Result<()> {
        self.embedding.read_row(token as usize, out)?;
        for value in &mut out[..self.embedding.columns()] {
            *value *= self.embedding_scale;
        }
        Ok(())
    }

    /// Returns RoPE's cosine and sine at `position`, in turn, for each pair of values in a head and for each table.
    ///
    /// The host computes them, because a GPU's own sine is too coarse at large positions.
    pub fn rope_rotation(&self, position: usize) -> impl Iterator<Item = f32> {
        self.rope_tables.iter().flat_map(move |table| table.rotation(position).take(self.heads.size))
    }

    /// Returns the number of values that `rope_rotation` gives.
    pub fn rope_rotation_length(&self) -> usize {
        self.rope_tables.len() * self.heads.size
    }
}

impl RopeTable {
    /// Returns the cosine and sine of each frequency, and then endlessly those of a pair that is not rotated.
    fn rotation(&self, position: usize) -> impl Iterator<Item = f32> {
        let rotated = self.frequencies.iter().flat_map(move |frequency| {
            // The product is rounded to f32, as it was in training.
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            [cos as f32 * self.attention_factor, sin as f32 * self.attention_factor]
        });
        rotated.chain([1.0, 0.0].into_iter().cycle())
    }
}
