//! Maps Qwen3.5 from GGUF, which describes linear attention in the terms of a state space model (SSM).

use super::{
    config::ConfigTranslation,
    family::{GgufFamily, plain},
    names::{LAYER_PREFIX, Rename, rename},
    vectors::{map_vector, subtract_one},
};
use crate::{
    engine::{architectures::ModelConfig, weights::Checkpoint},
    error::Result,
};

const SIZE_KEYS: [Rename; 4] = [
    rename("ssm.conv_kernel", "linear_conv_kernel_dim"),
    rename("ssm.state_size", "linear_key_head_dim"),
    rename("ssm.group_count", "linear_num_key_heads"),
    rename("ssm.time_step_rank", "linear_num_value_heads"),
];
/// This key has the size of all value heads together.
const VALUE_WIDTH_KEY: &str = "ssm.inner_size";
/// This key has the number of layers at the end that serve multi-token prediction (MTP).
const MTP_LAYERS_KEY: &str = "nextn_predict_layers";
/// This key has a list that is true for each layer with linear attention.
const LINEAR_LAYERS_KEY: &str = "attention.recurrent_layers";

pub(super) const FAMILY: GgufFamily = GgufFamily {
    keys: &[rename("full_attention_interval", "full_attention_interval")],
    layer_tensors: &[
        rename("post_attention_norm", "post_attention_layernorm"),
        rename("attn_qkv", "linear_attn.in_proj_qkv"),
        rename("attn_gate", "linear_attn.in_proj_z"),
        rename("ssm_alpha", "linear_attn.in_proj_a"),
        rename("ssm_beta", "linear_attn.in_proj_b"),
        rename("ssm_conv1d", "linear_attn.conv1d"),
        rename("ssm_dt.bias", "linear_attn.dt_bias"),
        rename("ssm_a", "linear_attn.A_log"),
        rename("ssm_norm", "linear_attn.norm"),
        rename("ssm_out", "linear_attn.out_proj"),
    ],
    complete_config,
    restore_tensors,
    ..plain("qwen35", "qwen3_5_text")
};

fn complete_config(translation: &mut ConfigTranslation) -> Result<()> {
    for Rename { gguf, hugging_face } in SIZE_KEYS {
        let size = take_size(translation, gguf)?;
        translation.set(hugging_face, size);
    }
    let value_width = take_size(translation, VALUE_WIDTH_KEY)?;
    match translation.size("linear_num_value_heads") {
        Some(heads) if value_width.is_multiple_of(heads) => {
            translation.set("linear_value_head_dim", value_width / heads)
        }
        _ => return Err(translation.unsupported(VALUE_WIDTH_KEY, &value_width.into())),
    }

    // The sections are `mrope_section`, which changes nothing for text.
    translation.take("rope.dimension_sections");
    // In llama.cpp the whole head is rotated by default, and in `transformers` a quarter.
    translation.set_default("partial_rotary_factor", 1);
    translate_layers(translation)
}

/// Returns the value of a key that must be a positive whole number.
fn take_size(translation: &mut ConfigTranslation, key: &str) -> Result<u64> {
    let value = translation.take(key).unwrap_or("(missing)".into());
    value.as_u64().filter(|&size| size > 0).ok_or_else(|| translation.unsupported(key, &value))
}

fn translate_layers(translation: &mut ConfigTranslation) -> Result<()> {
    // If the number of blocks is not a whole number, reading the config reports that.
    let Some(blocks) = translation.size("num_hidden_layers") else { return Ok(()) };
    let mtp_layers = translation.take(MTP_LAYERS_KEY).unwrap_or(0.into());
    let layers = mtp_layers.as_u64().and_then(|mtp_layers| blocks.checked_sub(mtp_layers));
    let layers = layers.ok_or_else(|| translation.unsupported(MTP_LAYERS_KEY, &mtp_layers))?;
    translation.set("num_hidden_layers", layers);
    translation.set("mtp_num_hidden_layers", mtp_layers);

    let Some(flags) = translation.take(LINEAR_LAYERS_KEY) else { return Ok(()) };
    let layer_type = |layer: usize| Some(if flags[layer].as_bool()? { "linear_attention" } else { "full_attention" });
    let layer_types: Option<Vec<&str>> = (0..layers as usize).map(layer_type).collect();
    let layer_types = layer_types.ok_or_else(|| translation.unsupported(LINEAR_LAYERS_KEY, &flags))?;
    translation.set("layer_types", layer_types);
    Ok(())
}

fn restore_tensors(config: &ModelConfig, checkpoint: &mut Checkpoint) -> Result<()> {
    for layer in 0..config.num_hidden_layers {
        let name = |tensor: &str| format!("model.layers.{layer}.{tensor}");
        subtract_one(checkpoint, &name("input_layernorm.weight"), config.hidden_size)?;
        subtract_one(checkpoint, &name("post_attention_layernorm.weight"), config.hidden_size)?;
        if config.is_linear_layer(layer) {
            // The file has `-exp(A_log)`.
            let heads = config.linear_attention.heads().value_count;
            map_vector(checkpoint, &name("linear_attn.A_log"), heads, |rate| (-rate).ln())?;
        } else {
            subtract_one(checkpoint, &name("self_attn.q_norm.weight"), config.heads().size)?;
            subtract_one(checkpoint, &name("self_attn.k_norm.weight"), config.heads().size)?;
        }
    }
    subtract_one(checkpoint, "model.norm.weight", config.hidden_size)?;

    let first_mtp_layer = config.num_hidden_layers;
    let mtp_layers = first_mtp_layer..first_mtp_layer.saturating_add(config.mtp_num_hidden_layers.unwrap_or(0));
    let is_mtp = |name: &str| layer_of(name).is_some_and(|layer| mtp_layers.contains(&layer));
    checkpoint.rename_tensors(|name| if is_mtp(name) { format!("mtp.{name}") } else { name.into() });
    Ok(())
}

/// Returns the layer of a tensor. One that only MTP has keeps its name from the file.
fn layer_of(name: &str) -> Option<usize> {
    let numbered_name = name.strip_prefix(LAYER_PREFIX.hugging_face).or(name.strip_prefix(LAYER_PREFIX.gguf))?;
    numbered_name.split_once('.')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use gguf_rs_lib::format::{GGUFValueType, MetadataValue, metadata::MetadataArray};

    use super::*;
    use crate::{
        assets::{GgufFile, ModelFolder},
        testing,
    };

    /// Translates the metadata of the tiny model, after replacing or removing one key.
    fn config_with(key: &str, value: Option<MetadataValue>) -> Result<ModelConfig> {
        let folder = ModelFolder::Local(testing::fixture("gguf").into());
        let mut parts = GgufFile::read_parts(&folder, &["qwen3_5-BF16.gguf".into()], &()).unwrap();
        let key = format!("qwen35.{key}");
        parts[0].metadata.values.remove(&key);
        if let Some(value) = value {
            parts[0].metadata.values.insert(key, value);
        }
        FAMILY.config(&parts[0].metadata, &Checkpoint::from_gguf(&parts).unwrap())
    }

    #[test]
    fn a_list_of_layers_overrules_the_interval_and_a_whole_head_may_be_rotated() {
        let flags = MetadataArray::new(GGUFValueType::Bool, [false, true, true, false].map(MetadataValue::Bool).into());
        let config = config_with(LINEAR_LAYERS_KEY, Some(MetadataValue::Array(Box::new(flags.unwrap())))).unwrap();
        assert_eq!([0, 1, 2].map(|layer| config.is_linear_layer(layer)), [false, true, true]);

        let config = config_with("rope.dimension_count", Some(MetadataValue::U32(32))).unwrap();
        assert_eq!(config.rope.rotated_size(32), 32);
    }

    #[test]
    fn a_missing_impossible_or_unknown_key_is_refused_by_name() {
        for (key, value) in [
            ("ssm.group_count", None),
            ("ssm.time_step_rank", Some(0)),
            (VALUE_WIDTH_KEY, Some(127)),
            (MTP_LAYERS_KEY, Some(5)),
            (LINEAR_LAYERS_KEY, Some(1)),
            ("attention.indexer.head_count", Some(4)),
        ] {
            let error = config_with(key, value.map(MetadataValue::U32)).err().unwrap();
            assert!(error.to_string().contains(key), "{error}");
        }
    }
}
