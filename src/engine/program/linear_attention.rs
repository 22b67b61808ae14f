//! Defines the ops of linear attention with the gated delta rule, as Qwen3.5 has it.

use super::buffer::{BufferId, StateId};

/// This is added to the sum of a head's squares before the head is divided by its root.
pub(in crate::engine) const L2_NORM_EPSILON: f32 = 1e-6;

/// Convolves each column with its own recent past, and applies SiLU. Its buffers are always f32.
pub(in crate::engine) struct CausalConv {
    pub input: BufferId,
    pub output: BufferId,
    /// Each tap has a weight for each column. The last tap weighs the current token, and the first the oldest.
    pub taps: Vec<Vec<f32>>,
    /// The state tensor, which holds one past input for each tap but the last. Each executor has its own layout.
    pub state: StateId,
}

/// The gated delta rule, in which each value head's state is a matrix `S[key, value]`. Its buffers are always f32.
///
/// The head's query `q` and key `k` are scaled to unit length, and then each token computes:
///
/// ```text
/// S *= exp(decay_rate * softplus(time_step))
/// S += kᵀ · (v − k·S) * learning_rate
/// output = q·S / √key_size
/// ```
pub(in crate::engine) struct GatedDelta {
    /// The input, in which each row is `[queries | keys | values]`.
    pub qkv: BufferId,
    /// This buffer has one column for each value head.
    pub time_step: BufferId,
    /// This buffer has one column for each value head.
    pub learning_rate: BufferId,
    pub output: BufferId,
    /// Each value head has a rate, which is negative.
    pub decay_rates: Vec<f32>,
    pub heads: DeltaHeads,
    /// The state tensor, which holds every head's matrix. Each executor has its own layout.
    pub state: StateId,
}

/// The heads of the gated delta rule. The shader template reads these fields by name.
#[derive(Clone, Copy, serde::Serialize)]
pub(in crate::engine) struct DeltaHeads {
    /// The number of query heads, and of key heads.
    pub key_count: usize,
    /// The number of value heads, which is a multiple of `key_count`.
    pub value_count: usize,
    /// The size of a query or key head, which is a multiple of 4.
    pub key_size: usize,
    /// The size of a value head, which is a multiple of 4.
    pub value_size: usize,
    pub order: ValueHeadOrder,
}

/// Which value heads share a query and a key.
#[derive(Clone, Copy, Default, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::engine) enum ValueHeadOrder {
    /// Neighbours do, so the key heads are 0, 0, 1, 1. Hugging Face's checkpoints have this order.
    #[default]
    Grouped,
    /// The key heads take turns: 0, 1, 0, 1. GGUF files have this order, which cannot be undone without splitting the
    /// quantized blocks of the output projection.
    Tiled,
}

impl DeltaHeads {
    /// Returns the size of one token's keys, over all heads. Its queries have the same size.
    pub fn key_width(&self) -> usize {
        self.key_count.saturating_mul(self.key_size)
    }

    pub fn value_width(&self) -> usize {
        self.value_count.saturating_mul(self.value_size)
    }

    pub fn qkv_width(&self) -> usize {
        self.key_width().saturating_mul(2).saturating_add(self.value_width())
    }

    pub fn state_length(&self) -> usize {
        self.value_width().saturating_mul(self.key_size)
    }

    /// Returns the query and key head that a value head uses.
    pub fn key_head(&self, value_head: usize) -> usize {
        match self.order {
            ValueHeadOrder::Grouped => value_head / (self.value_count / self.key_count),
            ValueHeadOrder::Tiled => value_head % self.key_count,
        }
    }
}
