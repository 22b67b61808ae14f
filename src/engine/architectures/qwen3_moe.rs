//! Builds the forward pass of Qwen3-MoE, which is Qwen3 with a mixture of experts in place of the MLP.
//!
//! ```text
//! x = embed_tokens(token)
//! for each layer:
//!     x += self_attention(rms_norm(x))
//!     h = rms_norm(x)
//!     for each (expert, weight) in top_k(softmax(gate(h))):
//!         x += weight * expert(h)
//! logits = lm_head(rms_norm(x))
//! ```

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
    let experts_config = config.experts.as_ref().expect("this family's config has experts");
    let experts = decoder.allocate_experts(experts_config);
    for layer in 0..config.num_hidden_layers {
        let weights = decoder.begin_layer(checkpoint, layer);
        decoder.norm(&weights.child("input_layernorm"))?;
        decoder.self_attention(&weights.child("self_attn"), layer, Destination::Residual)?;
        decoder.norm(&weights.child("post_attention_layernorm"))?;
        if experts_config.has_experts(layer) {
            decoder.sparse_mlp(&weights.child("mlp"), &experts)?;
        } else {
            decoder.mlp(&weights.child("mlp"), Epilogue::SwiGlu, Destination::Residual)?;
        }
    }
    decoder.finish(checkpoint)
}
