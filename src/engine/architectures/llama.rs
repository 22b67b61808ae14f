//! Builds the forward pass of Llama, and of Mistral, Qwen2 and Qwen3, which are variants of it.
//!
//! ```text
//! x = embed_tokens(token)
//! for each layer:
//!     x += self_attention(rms_norm(x))
//!     x += mlp(rms_norm(x))
//! logits = lm_head(rms_norm(x))
//! ```
//!
//! Mistral adds a sliding window, Qwen2 adds biases, and Qwen3 normalizes each query and key head.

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
    for layer in 0..config.num_hidden_layers {
        let weights = decoder.begin_layer(checkpoint, layer);
        decoder.norm(&weights.child("input_layernorm"))?;
        decoder.self_attention(&weights.child("self_attn"), layer, Destination::Residual)?;
        decoder.norm(&weights.child("post_attention_layernorm"))?;
        decoder.mlp(&weights.child("mlp"), Epilogue::SwiGlu, Destination::Residual)?;
    }
    decoder.finish(checkpoint)
}
