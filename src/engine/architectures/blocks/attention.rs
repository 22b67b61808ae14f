//! Adds grouped-query attention with rotary position embeddings.

use super::decoder::{Buffers, Decoder, Destination, load_linear};
use crate::{
    engine::{
        architectures::builder::Linear,
        program::{Attention, Epilogue, Op, QkNorm, Rope},
        weights::TensorScope,
    },
    error::Result,
};

/// The projections that a checkpoint stores as `q_proj`.
struct QueryProjections {
    q_proj: Linear,
    gate_proj: Option<Linear>,
}

impl Decoder<'_> {
    /// Adds `o_proj(softmax(rope(q) · rope(k)ᵀ / √head_dim) · v)`, in which q, k and v are projections of `normed`.
    ///
    /// Qwen3.5 multiplies the input of `o_proj` by the sigmoid of one more such projection.
    pub fn self_attention(&mut self, weights: &TensorScope, layer: usize, destination: Destination) -> Result<()> {
        let config = self.config;
        let Buffers { normed, qkv, rotated_queries: queries, attention_output: output, .. } = self.buffers;
        let QueryProjections { q_proj, gate_proj } = self.load_q_proj(weights)?;
        let qkv_proj = self.load_qkv_proj(weights, q_proj)?;
        let qk_norm = if config.has_qk_norm() { Some(self.load_qk_norm(weights)?) } else { None };
        let o_proj =
            load_linear(&weights.child("o_proj"), config.query_size(), config.hidden_size, config.biases().output)?;

        let window = config.sliding_window(layer);
        let table = self.program.rope_table(config.rope_of(layer).table(self.rotated_size()));
        let cache_layer = self.cache_layers;
        self.cache_layers += 1;

        self.program.matmul("qkv", qkv_proj, normed, qkv, Epilogue::Store);
        self.program.push(Op::Rope(Rope { qkv, queries, layer: cache_layer, table, qk_norm }));
        self.program.push(Op::Attention(Attention { queries, output, layer: cache_layer, window }));
        if let Some(gate_proj) = gate_proj {
            self.program.matmul("attention gate", gate_proj, normed, output, Epilogue::SigmoidGate);
        }
        self.project("attention output", o_proj, output, destination);
        Ok(())
    }

    fn load_q_proj(&self, weights: &TensorScope) -> Result<QueryProjections> {
        let config = self.config;
        let load = |size| load_linear(&weights.child("q_proj"), config.hidden_size, size, config.biases().qkv);
        if !config.has_attention_gate() {
            return Ok(QueryProjections { q_proj: load(config.query_size())?, gate_proj: None });
        }
        // Each head's query is followed by its gate.
        let stored_size = 2 * config.query_size();
        let stored = load(stored_size)?;
        let is_query = |row: &usize| (row / config.heads().size).is_multiple_of(2);
        let (query_rows, gate_rows): (Vec<usize>, Vec<usize>) = (0..stored_size).partition(is_query);
        Ok(QueryProjections {
            q_proj: stored.select_outputs(&query_rows),
            gate_proj: Some(stored.select_outputs(&gate_rows)),
        })
    }

    fn load_qkv_proj(&self, weights: &TensorScope, q_proj: Linear) -> Result<Linear> {
        let config = self.config;
        let load = |name, size| load_linear(&weights.child(name), config.hidden_size, size, config.biases().qkv);
        let q_proj = q_proj.select_outputs(&self.interleaved_order(config.query_size()));
        let k_proj = load("k_proj", config.kv_size())?.select_outputs(&self.interleaved_order(config.kv_size()));
        let v_proj = load("v_proj", config.kv_size())?;
        Ok(Linear::fuse(vec![q_proj, k_proj, v_proj]))
    }

    /// Loads one norm weight for the query heads and one for the key heads.
    fn load_qk_norm(&self, weights: &TensorScope) -> Result<QkNorm> {
        let head_dim = self.config.heads().size;
        let mut q_norm = self.norm_weight(&weights.child("q_norm"), head_dim)?;
        let k_norm = self.norm_weight(&weights.child("k_norm"), head_dim)?;
        // The attention op divides the scores by √head_dim. Scaling the queries turns that into the model's divisor.
        if let Some(scalar) = self.config.query_pre_attn_scalar {
            let correction = (head_dim as f32 / scalar).sqrt();
            for weight in &mut q_norm {
                *weight *= correction;
            }
        }
        let order = self.interleaved_order(head_dim);
        Ok(QkNorm {
            query_weight: order.iter().map(|&index| q_norm[index]).collect(),
            key_weight: order.iter().map(|&index| k_norm[index]).collect(),
            epsilon: self.config.rms_norm_eps(),
        })
    }

    fn rotated_size(&self) -> usize {
        self.config.rope.rotated_size(self.config.heads().size)
    }

    /// Returns the order of `length` elements that interleaves the two halves of each head's rotated part.
    ///
    /// RoPE rotates an element of one half together with the same element of the other. Making the two neighbours lets
    /// a kernel rotate within one vector, and changes no dot product of a query with a key.
    fn interleaved_order(&self, length: usize) -> Vec<usize> {
        let head_dim = self.config.heads().size;
        let rotated_size = self.rotated_size();
        let source_of = |index: usize| {
            let element = index % head_dim;
            if element >= rotated_size {
                return index;
            }
            let pair = element / 2;
            let half = element % 2;
            index - element + half * (rotated_size / 2) + pair
        };
        (0..length).map(source_of).collect()
    }
}
