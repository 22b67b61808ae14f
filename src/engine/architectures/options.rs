//! Sorts the keys of a `config.json` that the engine does not read into harmless ones and refusals.

use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    text::{excerpt, printable},
};

/// Those that `ModelConfig` and `Rope` read.
const READ: &str = "model_type vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads \
    num_key_value_heads head_dim max_position_embeddings rms_norm_eps tie_word_embeddings attention_bias mlp_bias \
    sliding_window use_sliding_window max_window_layers layer_types rope_theta rope_scaling rope_parameters";

/// Words of the keys that concern training, tokens or bookkeeping.
const HARMLESS: &str = "architectures cache dropout pdrop dtype initializer pretraining token version path \
    checkpointing implementation transformers.js is_llama_config unsloth label output_ return_dict";

/// Words of the options that change the arithmetic in some architecture.
const ARITHMETIC: &str = "act alibi attention attn auto_map bias cap clip embed expert head layer logit mlp moe \
    multiplier norm position quant rank residual rope rotary scal spars window";

/// Refuses an option that would change the arithmetic, and returns the keys that mean nothing to us.
pub(super) fn check(config: &Map<String, Value>) -> Result<Vec<String>> {
    let mut unknown = Vec::new();
    for (key, value) in config {
        let has = |words: &str| words.split_whitespace().any(|word| key.contains(word));
        let is_plain = match &**key {
            "hidden_act" => value == "silu" || value == "swish",
            "partial_rotary_factor" => value.as_f64() == Some(1.0),
            "is_causal" | "use_rope" => value == true,
            _ => [json!(false), json!({}), json!([])].contains(value),
        };
        if matches!(&**key, "rope_scaling" | "rope_parameters") && !value.is_object() && !value.is_null() {
            return Err(unsupported(key, value));
        }
        if value.is_null() || is_plain || READ.split_whitespace().any(|read| read == key) {
            continue;
        }
        match has(ARITHMETIC) || key == "is_causal" {
            // Of these, only training, an output switch or the choice of a kernel leaves the result alone.
            true if has("dropout pdrop implementation flash output_") => {}
            true => return Err(unsupported(key, value)),
            false if has(HARMLESS) => {}
            false => unknown.push(printable(&excerpt(key, 40))),
        }
    }
    Ok(unknown)
}

pub(super) fn unsupported(key: &str, value: &Value) -> Error {
    let [key, value] = [key, &value.to_string()].map(|text| printable(&excerpt(text, 80)));
    Error::input(format!("{key} = {value} is not supported")).fix("use a model without this option")
}

pub(super) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::input(cause).fix("correct the file, or download it again")
}
