//! Builds the forward pass of Qwen3.5's text model.
//!
//! ```text
//! x = embed_tokens(token)
//! for each layer:
//!     x += linear_attention(rms_norm(x)), or in every fourth layer self_attention(rms_norm(x))
//!     x += mlp(rms_norm(x))
//! logits = lm_head(rms_norm(x))
//! ```
//!
//! Self-attention normalizes each query and key head, rotates only a part of it, and has an output gate. Every norm but
//! that within linear attention multiplies by `1 + weight`.

use super::linear_attention::LinearAttention;
use crate::{
    engine::{
        architectures::{
            ModelConfig, WeightFormatPolicy,
            blocks::{Decoder, Destination},
        },
        program::{Epilogue, Program},
        weights::Checkpoint,
    },
    error::Result,
};

pub(in crate::engine::architectures) fn build(
    config: &ModelConfig,
    checkpoint: &Checkpoint,
    format_policy: WeightFormatPolicy,
) -> Result<Program> {
    let mut decoder = Decoder::new(config, format_policy);
    let linear_attention = LinearAttention::new(&mut decoder);
    for layer in 0..config.num_hidden_layers {
        let weights = decoder.begin_layer(checkpoint, layer);
        decoder.norm(&weights.child("input_layernorm"))?;
        if config.is_linear_layer(layer) {
            linear_attention.add(&mut decoder, &weights.child("linear_attn"))?;
        } else {
            decoder.self_attention(&weights.child("self_attn"), layer, Destination::Residual)?;
        }
        decoder.norm(&weights.child("post_attention_layernorm"))?;
        decoder.mlp(&weights.child("mlp"), Epilogue::SwiGlu, Destination::Residual)?;
    }
    // The only preloaded state is the empty one, which is all zero.
    Ok(Program { initial_states: vec![Vec::new()], ..decoder.finish(checkpoint)? })
}
