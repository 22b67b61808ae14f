//! Builds the forward pass of Gemma 3's text model.
//!
//! ```text
//! x = embed_tokens(token) * √hidden_size
//! for each layer:
//!     x += rms_norm(self_attention(rms_norm(x)))
//!     x += rms_norm(mlp(rms_norm(x)))
//! logits = lm_head(rms_norm(x))
//! ```
//!
//! Five layers in six attend to a sliding window, and have RoPE frequencies of their own. Each query and key head is
//! normalized, a norm multiplies by `1 + weight`, and the MLP's gate is a GELU.

use super::{
    ModelConfig, WeightFormatPolicy,
    blocks::{Decoder, Destination},
};
use crate::{
    engine::{
        program::{Epilogue, Program},
        weights::Checkpoint,
    },
    error::Result,
};

pub(super) fn build(
    config: &ModelConfig,
    checkpoint: &Checkpoint,
    format_policy: WeightFormatPolicy,
) -> Result<Program> {
    let mut decoder = Decoder::new(config, format_policy);
    let block_output = decoder.program.f32_buffer(config.hidden_size);
    for layer in 0..config.num_hidden_layers {
        let weights = decoder.begin_layer(checkpoint, layer);

        decoder.norm(&weights.child("input_layernorm"))?;
        decoder.self_attention(&weights.child("self_attn"), layer, Destination::Buffer(block_output))?;
        decoder.add_norm_to_residual(&weights.child("post_attention_layernorm"), block_output)?;

        decoder.norm(&weights.child("pre_feedforward_layernorm"))?;
        decoder.mlp(&weights.child("mlp"), Epilogue::GeGlu, Destination::Buffer(block_output))?;
        decoder.add_norm_to_residual(&weights.child("post_feedforward_layernorm"), block_output)?;
    }

    let mut program = decoder.finish(checkpoint)?;
    program.embedding_scale = (config.hidden_size as f32).sqrt();
    // Gemma's activations exceed the range of f16, so only its KV cache follows the configured precision.
    for buffer in &mut program.buffers {
        buffer.is_f32 = true;
    }
    Ok(program)
}
