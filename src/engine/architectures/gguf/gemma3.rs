//! Maps Gemma 3 from GGUF, which leaves out some of its options and stores its norm weights with one added.

use serde_json::Value;

use super::{
    config::ConfigTranslation,
    family::{GgufFamily, detect_biases, plain},
    names::rename,
    vectors::subtract_one,
};
use crate::{
    engine::{architectures::ModelConfig, weights::Checkpoint},
    error::Result,
};

const PATTERN_KEY: &str = "attention.sliding_window_pattern";
const LAYERS_OF_27B: u64 = 62;
const RESIDUAL_NORMS: [&str; 4] =
    ["input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"];
const HEAD_NORMS: [&str; 2] = ["self_attn.q_norm", "self_attn.k_norm"];

pub(super) const FAMILY: GgufFamily = GgufFamily {
    keys: &[
        rename("attention.sliding_window", "sliding_window"),
        rename("rope.freq_base_swa", "rope_local_base_freq"),
        // Ollama's converter writes these two.
        rename("rope.local.freq_base", "rope_local_base_freq"),
        rename("rope.global.freq_base", "rope_theta"),
    ],
    layer_tensors: &[
        rename("post_attention_norm", "post_attention_layernorm"),
        rename("ffn_norm", "pre_feedforward_layernorm"),
        rename("post_ffw_norm", "post_feedforward_layernorm"),
    ],
    complete_config,
    restore_tensors: restore_norm_weights,
    ..plain("gemma3", "gemma3_text")
};

fn complete_config(translation: &mut ConfigTranslation) -> Result<()> {
    translate_sliding_layers(translation)?;
    if let Some(scalar) = query_pre_attn_scalar(translation) {
        translation.set("query_pre_attn_scalar", scalar);
    }
    detect_biases(translation)
}

/// The file's pattern is either a period, or a list that is true for each sliding layer. A file without a window has
/// no such layers.
fn translate_sliding_layers(translation: &mut ConfigTranslation) -> Result<()> {
    let pattern = translation.take(PATTERN_KEY);
    if translation.size("sliding_window").is_none() {
        translation.set("sliding_window_pattern", 1);
        return Ok(());
    }
    let Some(pattern) = pattern else { return Ok(()) };
    let Value::Array(flags) = &pattern else {
        translation.set("sliding_window_pattern", pattern);
        return Ok(());
    };
    let layer_type = |flag: &Value| Some(if flag.as_bool()? { "sliding_attention" } else { "full_attention" });
    let layer_types: Option<Vec<&str>> = flags.iter().map(layer_type).collect();
    let layer_types = layer_types.ok_or_else(|| translation.unsupported(PATTERN_KEY, &pattern))?;
    translation.set("layer_types", layer_types);
    Ok(())
}

/// The file has no key for this number. As in llama.cpp, it is the head size except in the 27B model.
fn query_pre_attn_scalar(translation: &ConfigTranslation) -> Option<u64> {
    if translation.size("num_hidden_layers")? == LAYERS_OF_27B {
        translation.size("hidden_size")?.checked_div(translation.size("num_attention_heads")?)
    } else {
        translation.size("head_dim")
    }
}

fn restore_norm_weights(config: &ModelConfig, checkpoint: &mut Checkpoint) -> Result<()> {
    for layer in 0..config.num_hidden_layers {
        for norm in RESIDUAL_NORMS {
            subtract_one(checkpoint, &format!("model.layers.{layer}.{norm}.weight"), config.hidden_size)?;
        }
        for norm in HEAD_NORMS {
            subtract_one(checkpoint, &format!("model.layers.{layer}.{norm}.weight"), config.heads().size)?;
        }
    }
    subtract_one(checkpoint, "model.norm.weight", config.hidden_size)
}

#[cfg(test)]
mod tests {
    use gguf_rs_lib::format::{GGUFValueType, MetadataValue, metadata::MetadataArray};

    use super::*;
    use crate::{
        assets::{GgufFile, ModelFolder},
        testing,
    };

    fn config_with(key: &str, value: Option<MetadataValue>) -> ModelConfig {
        translate_with(key, value).unwrap()
    }

    /// Translates the metadata of the tiny model, after replacing or removing one key.
    fn translate_with(key: &str, value: Option<MetadataValue>) -> Result<ModelConfig> {
        let folder = ModelFolder::Local(testing::fixture("gguf").into());
        let mut parts = GgufFile::read_parts(&folder, &["gemma3-BF16.gguf".into()], &()).unwrap();
        let key = format!("gemma3.{key}");
        parts[0].metadata.values.remove(&key);
        if let Some(value) = value {
            parts[0].metadata.values.insert(key, value);
        }
        FAMILY.config(&parts[0].metadata, &Checkpoint::from_gguf(&parts).unwrap())
    }

    #[test]
    fn ollamas_text_model_is_read_and_its_multimodal_one_is_refused() {
        assert!(translate_with("rope.local.freq_base", Some(MetadataValue::F32(10_000.0))).is_ok());
        let error = translate_with("vision.block_count", Some(MetadataValue::U32(27))).err().unwrap();
        assert!(error.to_string().contains("Ollama's own layout"), "{error}");
    }

    #[test]
    fn the_options_that_a_file_leaves_out_are_those_of_llama_cpp() {
        let windows = |config: ModelConfig| [0, 1, 2].map(|layer| config.sliding_window(layer));
        assert_eq!(windows(config_with(PATTERN_KEY, None)), [Some(48); 3]);
        assert_eq!(windows(config_with("attention.sliding_window", None)), [None; 3]);

        let flags = MetadataArray::new(GGUFValueType::Bool, [false, true, true].map(MetadataValue::Bool).into());
        let pattern = MetadataValue::Array(Box::new(flags.unwrap()));
        assert_eq!(windows(config_with(PATTERN_KEY, Some(pattern))), [None, Some(48), Some(48)]);

        let scalar = |layers| config_with("block_count", Some(MetadataValue::U32(layers))).query_pre_attn_scalar;
        assert_eq!([scalar(3), scalar(62)], [Some(32.0), Some(96.0 / 4.0)]);
    }
}
