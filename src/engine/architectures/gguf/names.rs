//! Lists the names of keys and tensors that all families share, in GGUF and at Hugging Face.

/// The two names of one key or tensor.
pub(super) struct Rename {
    pub gguf: &'static str,
    pub hugging_face: &'static str,
}

pub(super) const fn rename(gguf: &'static str, hugging_face: &'static str) -> Rename {
    Rename { gguf, hugging_face }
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
