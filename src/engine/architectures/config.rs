//! Reads and validates a transformer's `config.json`. The defaults are those of `transformers`.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    experts_config::ExpertsConfig,
    linear_attention_config::LinearAttentionConfig,
    model_type::ModelType,
    multimodal::text_config,
    options::{MAX_DIMENSION, check_options, malformed, non_null, unsupported},
    rope::RopeConfig,
    sliding_window::{LayerType, WindowConfig},
};
use crate::{engine::program::Heads, error::Result, progress::Progress, text::file};

const MAX_HEAD_DIM: usize = 512;

const DEFAULT_RMS_NORM_EPS: f32 = 1e-6;

/// The options of a `config.json` that the engine uses, under their names there.
#[derive(Deserialize)]
pub(crate) struct ModelConfig {
    pub(super) model_type: ModelType,
    pub vocab_size: usize,
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    /// Qwen3.5 has this many further layers for multi-token prediction, which the engine passes over.
    pub(super) mtp_num_hidden_layers: Option<usize>,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    #[serde(default)]
    pub(super) tie_word_embeddings: bool,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    /// Gemma 3 divides attention scores by the square root of this number instead of that of the head size.
    pub(super) query_pre_attn_scalar: Option<f32>,
    #[serde(default)]
    pub eos_token_id: Value,
    #[serde(skip)]
    windows: WindowConfig,
    /// Only Qwen3.5 has linear attention. In other families this is all zero.
    #[serde(skip)]
    pub(super) linear_attention: LinearAttentionConfig,
    #[serde(skip)]
    pub(super) rope: RopeConfig,
    /// Gemma 3's sliding-window layers have RoPE settings of their own.
    #[serde(skip)]
    sliding_rope: Option<RopeConfig>,
    #[serde(skip)]
    pub(super) experts: Option<ExpertsConfig>,
    /// The file has these keys too, but they mean nothing to this architecture.
    #[serde(skip)]
    unknown_keys: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Bias {
    Absent,
    Present,
}

/// Records for each group of projections whether they have a bias.
pub(super) struct Biases {
    pub qkv: Bias,
    pub output: Bias,
    pub mlp: Bias,
}

impl ModelConfig {
    pub fn read(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let config = Self::parse(&file::read_json(path)?).map_err(|error| error.at(path.display()))?;
        if !config.unknown_keys.is_empty() {
            progress.warning(&format!(
                "{}: this architecture has no such option, so there is no effect from: {}",
                path.display(),
                config.unknown_keys.join(", ")
            ));
        }
        Ok(config)
    }

    pub(super) fn parse(json: &Map<String, Value>) -> Result<Self> {
        let json = text_config(json)?;
        let model_type = ModelType::read(&json)?;
        let json = model_type.with_defaults(&json);
        if let Some(layer_types) = non_null(&json, "layer_types")
            && Vec::<LayerType>::deserialize(layer_types).is_err()
        {
            return Err(unsupported("layer_types", layer_types));
        }
        let unknown_keys = check_options(&json, model_type.options())?;

        let mut config = Self::deserialize(&json).map_err(malformed)?;
        config.unknown_keys = unknown_keys;
        config.windows = WindowConfig::deserialize(&json).map_err(malformed)?;
        config.check_sizes()?;
        if model_type == ModelType::Qwen3_5 {
            config.linear_attention = LinearAttentionConfig::parse(&json)?;
            config.rope = RopeConfig::parse_partial(&json, config.heads().size)?;
        } else if model_type == ModelType::Gemma3 {
            config.rope = RopeConfig::parse_for(&json, LayerType::FullAttention)?;
            config.sliding_rope = Some(RopeConfig::parse_for(&json, LayerType::SlidingAttention)?);
        } else {
            config.rope = RopeConfig::parse(&json)?;
        }
        if model_type == ModelType::Qwen3Moe {
            config.experts = Some(ExpertsConfig::parse(&json)?);
        }

        if let Some(key) = config.windows.ambiguous_key(model_type)
            && let Some(value) = non_null(&json, key)
        {
            return Err(unsupported(key, value));
        }
        Ok(config)
    }

    fn check_sizes(&self) -> Result<()> {
        for (key, value) in [
            ("vocab_size", self.vocab_size),
            ("hidden_size", self.hidden_size),
            ("intermediate_size", self.intermediate_size),
            ("num_hidden_layers", self.num_hidden_layers),
            ("num_attention_heads", self.num_attention_heads),
            ("num_key_value_heads", self.num_key_value_heads.unwrap_or(1)),
            ("max_position_embeddings", self.max_position_embeddings),
            ("sliding_window", self.windows.sliding_window.unwrap_or(1)),
            ("sliding_window_pattern", self.windows.sliding_window_pattern.unwrap_or(1)),
        ] {
            if !(1..=MAX_DIMENSION).contains(&value) {
                return Err(malformed(format!("{key} is {value}, outside 1 to {MAX_DIMENSION}")));
            }
        }
        if !(0.0..1.0).contains(&self.rms_norm_eps()) {
            return Err(malformed("rms_norm_eps is outside 0 to 1"));
        }
        if self.query_pre_attn_scalar.is_some_and(|scalar| !scalar.is_normal() || scalar < 0.0) {
            return Err(malformed("query_pre_attn_scalar is not a positive number"));
        }
        let heads = self.heads();
        if !heads.query.is_multiple_of(heads.kv) {
            return Err(malformed("num_attention_heads is not a multiple of num_key_value_heads"));
        }
        if self.windows.layer_types.as_ref().is_some_and(|types| types.len() != self.num_hidden_layers) {
            return Err(malformed("layer_types does not have num_hidden_layers items"));
        }
        if !heads.size.is_multiple_of(4) || !(4..=MAX_HEAD_DIM).contains(&heads.size) {
            return Err(unsupported("head_dim", &heads.size.into())
                .fix(format!("use a model whose head size is a multiple of 4, up to {MAX_HEAD_DIM}")));
        }
        Ok(())
    }

    /// Returns the number of positions that the model has. YaRN may extend it past the config's key of this name.
    pub fn max_position_embeddings(&self) -> usize {
        self.max_position_embeddings.max(self.rope.extended_context().min(MAX_DIMENSION))
    }

    /// Returns the number that an RMS norm adds to each of its stored weights.
    pub(super) fn norm_weight_offset(&self) -> f32 {
        if matches!(self.model_type, ModelType::Gemma3 | ModelType::Qwen3_5) { 1.0 } else { 0.0 }
    }

    pub(super) fn rms_norm_eps(&self) -> f32 {
        self.rms_norm_eps.unwrap_or(DEFAULT_RMS_NORM_EPS)
    }

    pub(super) fn heads(&self) -> Heads {
        Heads {
            query: self.num_attention_heads,
            kv: self.num_key_value_heads.unwrap_or(self.num_attention_heads),
            size: self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads),
        }
    }

    /// Returns the size of one token's queries, over all heads.
    pub(super) fn query_size(&self) -> usize {
        let heads = self.heads();
        heads.query * heads.size
    }

    /// Returns the size of one token's keys, over all heads. Its values have the same size.
    pub(super) fn kv_size(&self) -> usize {
        let heads = self.heads();
        heads.kv * heads.size
    }

    pub(super) fn biases(&self) -> Biases {
        let attention = if self.attention_bias == Some(true) { Bias::Present } else { Bias::Absent };
        let mlp = if self.mlp_bias == Some(true) { Bias::Present } else { Bias::Absent };
        match self.model_type {
            ModelType::Qwen2 => Biases { qkv: Bias::Present, output: Bias::Absent, mlp },
            _ => Biases { qkv: attention, output: attention, mlp },
        }
    }

    pub(super) fn has_qk_norm(&self) -> bool {
        matches!(self.model_type, ModelType::Qwen3 | ModelType::Qwen3Moe | ModelType::Qwen3_5 | ModelType::Gemma3)
    }

    pub(super) fn has_attention_gate(&self) -> bool {
        self.model_type == ModelType::Qwen3_5
    }

    /// Returns the size of a layer's attention window, or `None` if the layer attends to all earlier tokens.
    pub(super) fn sliding_window(&self, layer: usize) -> Option<usize> {
        if self.windows.is_sliding_layer(self.model_type, layer) { self.windows.sliding_window } else { None }
    }

    /// Returns whether a layer of Qwen3.5 has linear attention.
    pub(super) fn is_linear_layer(&self, layer: usize) -> bool {
        match &self.windows.layer_types {
            Some(layer_types) => layer_types[layer] == LayerType::LinearAttention,
            None => !(layer + 1).is_multiple_of(self.linear_attention.full_attention_interval),
        }
    }

    pub(super) fn rope_of(&self, layer: usize) -> &RopeConfig {
        match &self.sliding_rope {
            Some(rope) if self.windows.is_sliding_layer(self.model_type, layer) => rope,
            _ => &self.rope,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse_with(overrides: Value) -> Result<ModelConfig> {
        let mut config = json!({
            "model_type": "qwen2", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2,
            "num_attention_heads": 1, "num_key_value_heads": 1, "attention_dropout": 0.1, "transformers_version": "5",
            "use_mrope": false, "_flash_attn_2_enabled": true,
        });
        config.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        ModelConfig::parse(config.as_object().unwrap())
    }

    #[test]
    fn each_model_type_has_sliding_windows_where_transformers_has_them() {
        for (overrides, expected) in [
            (json!({"sliding_window": 9, "max_window_layers": 0}), [None, None]),
            (json!({"sliding_window": 9, "max_window_layers": 1, "use_sliding_window": true}), [None, Some(9)]),
            (
                json!({"use_sliding_window": true, "layer_types": ["sliding_attention", "full_attention"]}),
                [Some(4096), None],
            ),
            (json!({"model_type": "mistral"}), [Some(4096); 2]),
            (json!({"model_type": "mistral", "sliding_window": null}), [None; 2]),
            (json!({"model_type": "llama"}), [None; 2]),
        ] {
            let config = parse_with(overrides).unwrap();
            assert_eq!([config.sliding_window(0), config.sliding_window(1)], expected);
            assert!(config.unknown_keys.is_empty());
        }
    }

    #[test]
    fn a_multimodal_gemma_3_config_gets_the_defaults_that_it_leaves_out() {
        // This is the config of the 4B model.
        let json = json!({
            "model_type": "gemma3", "eos_token_id": [1, 106], "mm_tokens_per_image": 256, "vision_config": {"a": 1},
            "text_config": {
                "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
                "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024,
            },
        });
        let config = ModelConfig::parse(json.as_object().unwrap()).unwrap();
        assert_eq!([config.query_size(), config.kv_size(), config.vocab_size], [8 * 256, 4 * 256, 262_208]);
        assert_eq!(config.eos_token_id, json!([1, 106]));
        assert!(config.tie_word_embeddings);
        assert!(config.unknown_keys.is_empty());

        let full_layers: Vec<_> = (0..34).filter(|&layer| config.sliding_window(layer).is_none()).collect();
        assert_eq!(full_layers, [5, 11, 17, 23, 29]);
        assert_eq!(config.rope_of(4).table(4).frequencies, [1.0, 0.01]);
        assert_eq!(config.rope_of(5).table(4).frequencies, [0.125, 0.000_125]);
    }

    #[test]
    fn yarn_extends_the_context_past_the_one_in_the_config() {
        let yarn = json!({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32_768});
        let config = parse_with(json!({"max_position_embeddings": 40_960, "rope_scaling": yarn})).unwrap();
        assert_eq!(config.max_position_embeddings(), 131_072);
    }

    #[test]
    fn an_option_that_is_not_implemented_is_rejected_or_reported_by_name() {
        for (name, overrides) in [
            ("hidden_act", json!({"hidden_act": "gelu"})),
            ("attn_logit_softcapping", json!({"attn_logit_softcapping": 50})),
            ("num_experts_per_tok", json!({"num_experts_per_tok": 2})),
            ("quantization_config", json!({"quantization_config": {"bits": 4}})),
            ("chunked_attention", json!({"layer_types": ["chunked_attention", "full_attention"]})),
            ("sliding_window", json!({"model_type": "llama", "sliding_window": 9})),
            ("rope_scaling", json!({"rope_scaling": "yarn"})),
            ("rms_norm_eps", json!({"rms_norm_eps": -1})),
            ("longrope", json!({"rope_scaling": {"type": "longrope", "factor": 4}})),
            ("beta_fast", json!({"rope_scaling": {"type": "linear", "factor": 4, "beta_fast": 8}})),
            ("query_pre_attn_scalar", json!({"query_pre_attn_scalar": 8})),
            ("hidden_activation", json!({"model_type": "gemma3_text", "hidden_activation": "gelu"})),
            ("final_logit_softcapping", json!({"model_type": "gemma3_text", "final_logit_softcapping": 30})),
            ("use_bidirectional_attention", json!({"model_type": "gemma3_text", "use_bidirectional_attention": true})),
            ("sliding_window_pattern", json!({"model_type": "gemma3_text", "sliding_window_pattern": 0})),
            ("rope_parameters.rope_theta", json!({"model_type": "gemma3_text", "rope_parameters": {"rope_theta": 9}})),
            ("text_config", json!({"model_type": "gemma3"})),
            (
                "quantization_config",
                json!({"model_type": "gemma3", "text_config": {}, "quantization_config": {"a": 1}}),
            ),
            ("use_sliding_window", json!({"model_type": "qwen3_moe", "use_sliding_window": true})),
            (
                "shared_expert_intermediate_size",
                json!({"model_type": "qwen3_moe", "shared_expert_intermediate_size": 8}),
            ),
            ("num_experts_per_tok", json!({"model_type": "qwen3_moe", "num_experts": 4})),
            ("num_experts", json!({"model_type": "qwen3_moe", "num_experts": 16, "num_local_experts": 32})),
            ("mrope_section", json!({"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1]}})),
        ] {
            assert!(parse_with(overrides).err().unwrap().to_string().contains(name), "{name}");
        }
        assert_eq!(parse_with(json!({"colour": "blue"})).unwrap().unknown_keys, ["colour"]);
    }
}
