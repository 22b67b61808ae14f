//! Reads and validates a transformer's `config.json`. The defaults are those of `transformers`.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    options::{check_options, malformed, unsupported},
    rope::RopeConfig,
};
use crate::{
    engine::program::Heads,
    error::{Error, Result},
    progress::Progress,
    text::{escape_for_terminal, file},
};

/// No real model comes near this size in any dimension, and the product of two stays far inside 64 bits.
pub(super) const MAX_DIMENSION: usize = 1 << 24;
const MAX_HEAD_DIM: usize = 512;

const DEFAULT_RMS_NORM_EPS: f32 = 1e-6;
const DEFAULT_SLIDING_WINDOW: usize = 4096;
const DEFAULT_MAX_WINDOW_LAYERS: usize = 28;
const DEFAULT_QWEN3_HEAD_DIM: usize = 128;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ModelType {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

/// The options of a `config.json` that the engine uses, under their names there.
#[derive(Deserialize)]
pub(crate) struct ModelConfig {
    pub(super) model_type: ModelType,
    pub vocab_size: usize,
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f32>,
    #[serde(default)]
    pub(super) tie_word_embeddings: bool,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    /// A missing key means the default window, whereas null means no window.
    #[serde(default = "default_sliding_window")]
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    layer_types: Option<Vec<LayerType>>,
    #[serde(default)]
    pub eos_token_id: Value,
    #[serde(skip)]
    pub(super) rope: RopeConfig,
    /// The file has these keys too, but they mean nothing to this architecture.
    #[serde(skip)]
    unknown_keys: Vec<String>,
}

fn default_sliding_window() -> Option<usize> {
    Some(DEFAULT_SLIDING_WINDOW)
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

fn non_null<'a>(json: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    json.get(key).filter(|value| !value.is_null())
}

fn check_model_type(json: &Map<String, Value>) -> Result<()> {
    let model_type = non_null(json, "model_type");
    if model_type.is_some_and(|name| ModelType::deserialize(name).is_ok()) {
        return Ok(());
    }
    let name = model_type.or(non_null(json, "architectures")).map_or("(none named)".into(), Value::to_string);
    Err(Error::input(format!("the architecture {} is not supported", escape_for_terminal(&name))).fix(
        "use a model whose model_type is llama, mistral, qwen2 or qwen3, or an RWKV .st or .pth file; \
         or serve this one elsewhere and use `kind: openai`",
    ))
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
        check_model_type(json)?;
        if let Some(layer_types) = non_null(json, "layer_types")
            && Vec::<LayerType>::deserialize(layer_types).is_err()
        {
            return Err(unsupported("layer_types", layer_types));
        }
        let unknown_keys = check_options(json)?;
        let mut config: Self = serde_json::from_value(json.clone().into()).map_err(malformed)?;
        config.rope = RopeConfig::parse(json)?;
        config.unknown_keys = unknown_keys;
        config.check_sizes()?;
        if let Some(key) = config.ignored_window_key()
            && let Some(value) = non_null(json, key)
        {
            return Err(unsupported(key, value));
        }
        Ok(config)
    }

    /// Returns the sliding-window option that `transformers` would ignore for this model.
    ///
    /// Setting that option is an error, because nobody can say what such a model is meant to compute.
    fn ignored_window_key(&self) -> Option<&'static str> {
        let has_layer = |layer_type| self.layer_types.as_ref().is_some_and(|types| types.contains(&layer_type));
        let has_sliding_layers = has_layer(LayerType::SlidingAttention);
        let has_full_layers = has_layer(LayerType::FullAttention);
        match self.model_type {
            ModelType::Llama if has_sliding_layers => Some("layer_types"),
            ModelType::Llama => Some("sliding_window"),
            ModelType::Mistral if has_full_layers && self.sliding_window.is_some() => Some("layer_types"),
            ModelType::Qwen2 | ModelType::Qwen3 if has_sliding_layers && self.use_sliding_window != Some(true) => {
                Some("layer_types")
            }
            _ => None,
        }
    }

    fn check_sizes(&self) -> Result<()> {
        for (key, value) in [
            ("vocab_size", self.vocab_size),
            ("hidden_size", self.hidden_size),
            ("intermediate_size", self.intermediate_size),
            ("num_hidden_layers", self.num_hidden_layers),
            ("num_attention_heads", self.num_attention_heads),
            ("num_key_value_heads", self.num_key_value_heads.unwrap_or(1)),
            ("max_position_embeddings", self.max_position_embeddings()),
            ("sliding_window", self.sliding_window.unwrap_or(1)),
        ] {
            if !(1..=MAX_DIMENSION).contains(&value) {
                return Err(malformed(format!("{key} is {value}, outside 1 to {MAX_DIMENSION}")));
            }
        }
        if !(0.0..1.0).contains(&self.rms_norm_eps()) {
            return Err(malformed("rms_norm_eps is outside 0 to 1"));
        }
        let heads = self.heads();
        if !heads.query.is_multiple_of(heads.kv) {
            return Err(malformed("num_attention_heads is not a multiple of num_key_value_heads"));
        }
        if self.layer_types.as_ref().is_some_and(|types| types.len() != self.num_hidden_layers) {
            return Err(malformed("layer_types does not have num_hidden_layers items"));
        }
        if !heads.size.is_multiple_of(4) || !(4..=MAX_HEAD_DIM).contains(&heads.size) {
            return Err(unsupported("head_dim", &heads.size.into())
                .fix(format!("use a model whose head size is a multiple of 4, up to {MAX_HEAD_DIM}")));
        }
        Ok(())
    }

    pub fn max_position_embeddings(&self) -> usize {
        self.max_position_embeddings.unwrap_or(match self.model_type {
            ModelType::Llama => 2048,
            ModelType::Mistral => 131_072,
            ModelType::Qwen2 | ModelType::Qwen3 => 32_768,
        })
    }

    pub(super) fn rms_norm_eps(&self) -> f32 {
        self.rms_norm_eps.unwrap_or(DEFAULT_RMS_NORM_EPS)
    }

    pub(super) fn heads(&self) -> Heads {
        let default_head_dim = match self.model_type {
            ModelType::Qwen3 => DEFAULT_QWEN3_HEAD_DIM,
            _ => self.hidden_size / self.num_attention_heads,
        };
        Heads {
            query: self.num_attention_heads,
            kv: self.num_key_value_heads.unwrap_or(self.num_attention_heads),
            size: self.head_dim.unwrap_or(default_head_dim),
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
        self.model_type == ModelType::Qwen3
    }

    /// Returns the size of a layer's attention window, or `None` if the layer attends to all earlier tokens.
    pub(super) fn sliding_window(&self, layer: usize) -> Option<usize> {
        if self.is_sliding_layer(layer) { self.sliding_window } else { None }
    }

    fn is_sliding_layer(&self, layer: usize) -> bool {
        match self.model_type {
            ModelType::Llama => false,
            ModelType::Mistral => true,
            ModelType::Qwen2 | ModelType::Qwen3 if self.use_sliding_window != Some(true) => false,
            ModelType::Qwen2 | ModelType::Qwen3 => match &self.layer_types {
                Some(layer_types) => layer_types[layer] == LayerType::SlidingAttention,
                None => layer >= self.max_window_layers.unwrap_or(DEFAULT_MAX_WINDOW_LAYERS),
            },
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
            "num_attention_heads": 1, "attention_dropout": 0.1, "transformers_version": "5", "use_mrope": false,
            "_flash_attn_2_enabled": true,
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
            ("yarn", json!({"rope_scaling": {"type": "yarn", "factor": 4}})),
            ("mrope_section", json!({"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1]}})),
        ] {
            assert!(parse_with(overrides).err().unwrap().to_string().contains(name), "{name}");
        }
        assert_eq!(parse_with(json!({"colour": "blue"})).unwrap().unknown_keys, ["colour"]);
    }
}
