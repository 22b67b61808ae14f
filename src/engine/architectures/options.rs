//! Sorts the keys of a `config.json` that the engine does not read into harmless, unknown and unsupported ones.

use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    text::{escape_for_terminal, excerpt},
};

/// No real model comes near this size in any dimension, and the product of two stays far inside 64 bits.
pub(super) const MAX_DIMENSION: usize = 1 << 24;

// Each of these lists is separated by whitespace.

/// Every family reads these keys.
const SUPPORTED_KEYS: &str = "model_type vocab_size hidden_size intermediate_size num_hidden_layers \
    num_attention_heads num_key_value_heads head_dim max_position_embeddings rms_norm_eps tie_word_embeddings \
    attention_bias mlp_bias sliding_window use_sliding_window max_window_layers layer_types rope_theta rope_scaling \
    rope_parameters";

/// A key that contains one of these words concerns training, tokens or bookkeeping.
const HARMLESS_WORDS: &str = "architectures cache dropout pdrop dtype initializer pretraining token version path \
    checkpointing implementation transformers.js is_llama_config unsloth label output_ return_dict";

/// A key that contains one of these words changes the forward pass in some architecture.
const FORWARD_PASS_WORDS: &str = "act alibi attention attn auto_map bias cap clip embed expert head layer logit mlp \
    moe multiplier norm position quant rank residual rope rotary scal spars window";

/// These words overrule `FORWARD_PASS_WORDS`. They mark a training option, the choice of a kernel or an output switch,
/// none of which changes the result.
const EXEMPT_WORDS: &str = "dropout pdrop implementation flash output_";

/// These keys hold RoPE's settings, in the older and in the newer spelling.
pub(super) const ROPE_KEYS: [&str; 2] = ["rope_scaling", "rope_parameters"];

/// What one family accepts beyond `SUPPORTED_KEYS`.
#[derive(Clone, Copy)]
pub(super) struct FamilyOptions {
    pub own_keys: &'static str,
    pub activation_names: &'static [&'static str],
}

/// Fails on an option that would change the forward pass, and returns the keys that are not recognized at all.
pub(super) fn check_options(config: &Map<String, Value>, family: FamilyOptions) -> Result<Vec<String>> {
    let mut unknown_keys = Vec::new();
    for (key, value) in config {
        if value.is_null() {
            continue;
        }
        if ROPE_KEYS.contains(&key.as_str()) && !value.is_object() {
            return Err(unsupported(key, value));
        }
        let mut supported_keys = SUPPORTED_KEYS.split_whitespace().chain(family.own_keys.split_whitespace());
        if is_neutral(key, value, family) || supported_keys.any(|supported| supported == key) {
            continue;
        }
        if has_any_word(key, FORWARD_PASS_WORDS) || key == "is_causal" {
            if !has_any_word(key, EXEMPT_WORDS) {
                return Err(unsupported(key, value));
            }
        } else if !has_any_word(key, HARMLESS_WORDS) {
            unknown_keys.push(escape_for_terminal(&excerpt(key, 40)));
        }
    }
    Ok(unknown_keys)
}

/// Returns whether an option is switched off, or asks for what the engine does anyway.
fn is_neutral(key: &str, value: &Value, family: FamilyOptions) -> bool {
    match key {
        "hidden_act" | "hidden_activation" => family.activation_names.iter().any(|name| value == name),
        "partial_rotary_factor" => value.as_f64() == Some(1.0),
        "is_causal" | "use_rope" => value == true,
        _ => [json!(false), json!({}), json!([])].contains(value),
    }
}

fn has_any_word(key: &str, words: &str) -> bool {
    words.split_whitespace().any(|word| key.contains(word))
}

pub(super) fn non_null<'a>(json: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    json.get(key).filter(|value| !value.is_null())
}

pub(super) fn unsupported(key: &str, value: &Value) -> Error {
    let key = escape_for_terminal(&excerpt(key, 80));
    let value = escape_for_terminal(&excerpt(&value.to_string(), 80));
    Error::input(format!("{key} = {value} is not supported")).fix("use a model without this option")
}

pub(super) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::input(cause).fix("correct the file, or download it again")
}
