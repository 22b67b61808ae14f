//! A transformer's `config.json`. The defaults are those of `transformers`.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    options::{self, malformed, unsupported},
    rope::RopeConfig,
};
use crate::{
    engine::program::Heads,
    error::{Error, Result},
    progress::Progress,
    text::{file, printable},
};

/// No real model comes near this in any dimension, and products of two stay far inside 64 bits.
pub(super) const LARGEST_DIMENSION: usize = 1 << 24;
const LARGEST_HEAD: usize = 512;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Family {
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

#[derive(Deserialize)]
pub(crate) struct ModelConfig {
    pub(super) model_type: Family,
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
    /// Left out, it is 4,096. Null means none.
    #[serde(default = "default_window")]
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    layer_types: Option<Vec<LayerType>>,
    #[serde(default)]
    pub eos_token_id: Value,
    #[serde(skip)]
    pub(super) rope: RopeConfig,
}

fn default_window() -> Option<usize> {
    Some(4096)
}

/// Which projections have a bias.
pub(super) struct Biases {
    pub qkv: bool,
    pub output: bool,
    pub mlp: bool,
}

impl ModelConfig {
    pub fn read(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let (config, unknown) = Self::parse(&file::read_json(path)?).map_err(|error| error.at(path.display()))?;
        if !unknown.is_empty() {
            let (path, unknown) = (path.display(), unknown.join(", "));
            progress.warning(&format!(
                "{path}: this architecture has no such option, so there is no effect from: {unknown}"
            ));
        }
        Ok(config)
    }

    /// The config, and the keys that mean nothing to it.
    pub(super) fn parse(json: &Map<String, Value>) -> Result<(Self, Vec<String>)> {
        let set = |key: &str| json.get(key).filter(|value| !value.is_null());
        if set("model_type").is_none_or(|name| Family::deserialize(name).is_err()) {
            let name = set("model_type").or(set("architectures")).map_or("(none named)".into(), Value::to_string);
            return Err(Error::input(format!("the architecture {} is not supported", printable(&name))).fix(
                "use a model whose model_type is llama, mistral, qwen2 or qwen3, or an RWKV .st or .pth file; \
                 or serve this one elsewhere and use `kind: openai`",
            ));
        }
        if let Some(types) = set("layer_types").filter(|types| Vec::<LayerType>::deserialize(*types).is_err()) {
            return Err(unsupported("layer_types", types));
        }
        let unknown = options::check(json)?;
        let mut config: Self = serde_json::from_value(json.clone().into()).map_err(malformed)?;
        config.rope = RopeConfig::parse(json)?;
        config.check()?;
        // `transformers` would pass over a window here, so nobody can say what such a model computes.
        let has_sliding_layers = config.layer_types.iter().flatten().any(|&kind| kind == LayerType::SlidingAttention);
        let has_full_layers = config.layer_types.iter().flatten().any(|&kind| kind == LayerType::FullAttention);
        let stray: &[&str] = match config.model_type {
            Family::Llama if has_sliding_layers => &["layer_types"],
            Family::Llama => &["sliding_window"],
            Family::Mistral if has_full_layers && config.sliding_window.is_some() => &["layer_types"],
            Family::Qwen2 | Family::Qwen3 if has_sliding_layers && config.use_sliding_window != Some(true) => {
                &["layer_types"]
            }
            _ => &[],
        };
        match stray.iter().find_map(|key| Some((key, set(key)?))) {
            Some((key, value)) => Err(unsupported(key, value)),
            None => Ok((config, unknown)),
        }
    }

    fn check(&self) -> Result<()> {
        for (key, value) in [
            ("vocab_size", self.vocab_size),
            ("hidden_size", self.hidden_size),
            ("intermediate_size", self.intermediate_size),
            ("num_hidden_layers", self.num_hidden_layers),
            ("num_attention_heads", self.num_attention_heads),
            ("num_key_value_heads", self.num_key_value_heads.unwrap_or(1)),
            ("max_position_embeddings", self.context()),
            ("sliding_window", self.sliding_window.unwrap_or(1)),
        ] {
            if !(1..=LARGEST_DIMENSION).contains(&value) {
                return Err(malformed(format!("{key} is {value}, outside 1 to {LARGEST_DIMENSION}")));
            }
        }
        if !(0.0..1.0).contains(&self.epsilon()) {
            return Err(malformed("rms_norm_eps is outside 0 to 1"));
        }
        let heads = self.heads();
        if !heads.query.is_multiple_of(heads.kv) {
            return Err(malformed("num_attention_heads is not a multiple of num_key_value_heads"));
        }
        if self.layer_types.as_ref().is_some_and(|types| types.len() != self.num_hidden_layers) {
            return Err(malformed("layer_types does not have num_hidden_layers items"));
        }
        if !heads.size.is_multiple_of(4) || !(4..=LARGEST_HEAD).contains(&heads.size) {
            return Err(unsupported("head_dim", &heads.size.into())
                .fix(format!("use a model whose head size is a multiple of 4, up to {LARGEST_HEAD}")));
        }
        Ok(())
    }

    pub fn context(&self) -> usize {
        self.max_position_embeddings.unwrap_or(match self.model_type {
            Family::Llama => 2048,
            Family::Mistral => 131_072,
            Family::Qwen2 | Family::Qwen3 => 32_768,
        })
    }

    pub(super) fn epsilon(&self) -> f32 {
        self.rms_norm_eps.unwrap_or(1e-6)
    }

    pub(super) fn heads(&self) -> Heads {
        let query = self.num_attention_heads;
        let size = if self.model_type == Family::Qwen3 { 128 } else { self.hidden_size / query };
        Heads { query, kv: self.num_key_value_heads.unwrap_or(query), size: self.head_dim.unwrap_or(size) }
    }

    pub(super) fn biases(&self) -> Biases {
        let (attention, is_qwen2) = (self.attention_bias == Some(true), self.model_type == Family::Qwen2);
        Biases { qkv: attention || is_qwen2, output: attention && !is_qwen2, mlp: self.mlp_bias == Some(true) }
    }

    pub(super) fn has_head_norms(&self) -> bool {
        self.model_type == Family::Qwen3
    }

    pub(super) fn window(&self, layer: usize) -> Option<usize> {
        let slides = match (self.model_type, &self.layer_types) {
            (Family::Llama, _) => false,
            (Family::Mistral, _) => true,
            _ if self.use_sliding_window != Some(true) => false,
            (_, Some(types)) => types[layer] == LayerType::SlidingAttention,
            (_, None) => layer >= self.max_window_layers.unwrap_or(28),
        };
        self.sliding_window.filter(|_| slides)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(more: Value) -> Result<(ModelConfig, Vec<String>)> {
        let mut config = json!({
            "model_type": "qwen2", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2,
            "num_attention_heads": 1, "attention_dropout": 0.1, "transformers_version": "5", "use_mrope": false,
            "_flash_attn_2_enabled": true,
        });
        config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        ModelConfig::parse(config.as_object().unwrap())
    }

    #[test]
    fn each_family_slides_where_transformers_does() {
        for (more, expected) in [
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
            let (config, unknown) = parse(more).unwrap();
            assert_eq!(([config.window(0), config.window(1)], unknown.len()), (expected, 0));
        }
    }

    #[test]
    fn an_option_that_is_not_implemented_is_refused_or_reported_by_name() {
        for (name, more) in [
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
            assert!(parse(more).err().unwrap().to_string().contains(name), "{name}");
        }
        assert_eq!(parse(json!({"colour": "blue"})).unwrap().1, ["colour"]);
    }
}
