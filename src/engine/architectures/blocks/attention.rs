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

impl Decoder<'_> {
    /// Adds `o_proj(softmax(rope(q) · rope(k)ᵀ / √head_dim) · v)`, in which q, k and v are projections of `normed`.
    pub fn self_attention(&mut self, weights: &TensorScope, layer: usize, destination: Destination) -> Result<()> {
        let config = self.config;
        let Buffers { normed, qkv, rotated_queries: queries, attention_output: output, .. } = self.buffers;
        let qkv_proj = self.load_qkv_proj(weights)?;
        let qk_norm = if config.has_qk_norm() { Some(self.load_qk_norm(weights)?) } else { None };
        let o_proj =
            load_linear(&weights.child("o_proj"), config.query_size(), config.hidden_size, config.biases().output)?;

        let window = config.sliding_window(layer);
        let table = self.program.rope_table(config.rope_of(layer).table(config.heads().size));
        let cache_layer = self.cache_layers;
        self.cache_layers += 1;

        self.program.matmul("qkv", qkv_proj, normed, qkv, Epilogue::Store);
        self.program.push(Op::Rope(Rope { qkv, queries, layer: cache_layer, table, qk_norm }));
        self.program.push(Op::Attention(Attention { queries, output, layer: cache_layer, window }));
        self.project("attention output", o_proj, output, destination);
        Ok(())
    }

    fn load_qkv_proj(&self, weights: &TensorScope) -> Result<Linear> {
        let config = self.config;
        let head_dim = config.heads().size;
        let load = |name, size| load_linear(&weights.child(name), config.hidden_size, size, config.biases().qkv);
        let q_proj = interleave_outputs(load("q_proj", config.query_size())?, head_dim);
        let k_proj = interleave_outputs(load("k_proj", config.kv_size())?, head_dim);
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
        Ok(QkNorm {
            query_weight: interleave_vector(&q_norm, head_dim),
            key_weight: interleave_vector(&k_norm, head_dim),
            epsilon: self.config.rms_norm_eps(),
        })
    }
}

/// Returns the order that interleaves the two halves of each head.
///
/// RoPE rotates element `i` of a head together with element `i + head_dim / 2`. Making the two neighbours lets a kernel
/// rotate within one vector, and changes no dot product of a query with a key.
fn interleaved_order(length: usize, head_dim: usize) -> impl Iterator<Item = usize> {
    (0..length).map(move |index| {
        let head_start = index - index % head_dim;
        let pair = index % head_dim / 2;
        let half = index % 2;
        head_start + half * (head_dim / 2) + pair
    })
}

fn interleave_vector(values: &[f32], head_dim: usize) -> Vec<f32> {
    interleaved_order(values.len(), head_dim).map(|index| values[index]).collect()
}

fn interleave_outputs(linear: Linear, head_dim: usize) -> Linear {
    let weight = linear.weight.select_rows(interleaved_order(linear.weight.rows(), head_dim));
    let bias = linear.bias.map(|bias| interleave_vector(&bias, head_dim));
    Linear::new(weight, bias)
}
