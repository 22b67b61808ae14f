//! Lists the architectures of GGUF files, each with its names and with what llama.cpp's converter did to its tensors.

use super::{config::ConfigTranslation, gemma3, qwen3_5, qwen3_moe, rotary::restore_rotary_order};
use crate::{
    engine::{architectures::ModelConfig, weights::Checkpoint},
    error::Result,
};

/// What one value of `general.architecture` has beyond the names that all share.
pub(super) struct GgufFamily {
    pub architecture: &'static str,
    /// The `model_type` in `config.json`.
    pub model_type: &'static str,
    /// More keys of the metadata, as in `OPTIONAL_KEYS`.
    pub keys: &'static [Rename],
    /// More tensors of a layer, as in `LAYER_TENSORS`. These come first.
    pub layer_tensors: &'static [Rename],
    /// Sets the options that are not simply a key under another name.
    pub complete_config: fn(&mut ConfigTranslation) -> Result<()>,
    /// Undoes the converter's changes to the tensors, which have their Hugging Face names by then.
    pub restore_tensors: fn(&ModelConfig, &mut Checkpoint) -> Result<()>,
}

/// The two names of one key or tensor.
pub(super) struct Rename {
    pub gguf: &'static str,
    pub hugging_face: &'static str,
}

pub(super) const fn rename(gguf: &'static str, hugging_face: &'static str) -> Rename {
    Rename { gguf, hugging_face }
}

pub(super) const FAMILIES: &[GgufFamily] = &[
    // The converter calls Mistral `llama` too.
    GgufFamily { complete_config: detect_biases, restore_tensors: restore_rotary_order, ..plain("llama", "llama") },
    plain("qwen2", "qwen2"),
    GgufFamily { complete_config: detect_biases, ..plain("qwen3", "qwen3") },
    qwen3_moe::FAMILY,
    qwen3_5::FAMILY,
    gemma3::FAMILY,
];

/// Returns a family that has only the shared names, and whose tensors the converter leaves as they are.
pub(super) const fn plain(architecture: &'static str, model_type: &'static str) -> GgufFamily {
    GgufFamily {
        architecture,
        model_type,
        keys: &[],
        layer_tensors: &[],
        complete_config: |_| Ok(()),
        restore_tensors: |_, _| Ok(()),
    }
}

/// Every file has these keys, after the name of its architecture and a dot.
pub(super) const REQUIRED_KEYS: &[Rename] = &[
    rename("block_count", "num_hidden_layers"),
    rename("context_length", "max_position_embeddings"),
    rename("embedding_length", "hidden_size"),
    rename("feed_forward_length", "intermediate_size"),
    rename("attention.head_count", "num_attention_heads"),
    rename("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
];

pub(super) const OPTIONAL_KEYS: &[Rename] = &[
    rename("attention.head_count_kv", "num_key_value_heads"),
    rename("attention.causal", "is_causal"),
    rename("rope.freq_base", "rope_theta"),
];

/// These keys go into `rope_scaling`.
pub(super) const YARN_KEYS: &[Rename] = &[
    rename("rope.scaling.original_context_length", "original_max_position_embeddings"),
    rename("rope.scaling.yarn_beta_fast", "beta_fast"),
    rename("rope.scaling.yarn_beta_slow", "beta_slow"),
];

/// A name here is either a tensor's whole name, or the part before `.weight` or `.bias`.
pub(super) const MODEL_TENSORS: &[Rename] =
    &[rename("token_embd", "model.embed_tokens"), rename("output_norm", "model.norm"), rename("output", "lm_head")];

/// A layer's number stands between this prefix and the names of `LAYER_TENSORS`.
pub(super) const LAYER_PREFIX: Rename = rename("blk.", "model.layers.");

pub(super) const LAYER_TENSORS: &[Rename] = &[
    rename("attn_norm", "input_layernorm"),
    rename("attn_q", "self_attn.q_proj"),
    rename("attn_k", "self_attn.k_proj"),
    rename("attn_v", "self_attn.v_proj"),
    rename("attn_q_norm", "self_attn.q_norm"),
    rename("attn_k_norm", "self_attn.k_norm"),
    rename("attn_output", "self_attn.o_proj"),
    rename("ffn_norm", "post_attention_layernorm"),
    rename("ffn_gate", "mlp.gate_proj"),
    rename("ffn_up", "mlp.up_proj"),
    rename("ffn_down", "mlp.down_proj"),
];

/// No key says whether a model has biases, so its tensors do.
pub(super) fn detect_biases(translation: &mut ConfigTranslation) -> Result<()> {
    for Rename { gguf: tensor, hugging_face: option } in
        [rename("blk.0.attn_q.bias", "attention_bias"), rename("blk.0.ffn_down.bias", "mlp_bias")]
    {
        if translation.checkpoint.has_tensor(tensor) {
            translation.set(option, true);
        }
    }
    Ok(())
}
