//! A model's `config.json`. An option that would change the arithmetic is implemented or refused by name.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::rope::Rope;
use crate::{
    engine::program::Heads,
    error::{Error, Result},
    text::{file, printable},
};

/// No real model comes near this in any dimension, and products of two stay far inside 64 bits.
const LARGEST_DIMENSION: usize = 1 << 24;
const LARGEST_HEAD: usize = 512;

/// The defaults are those of `transformers`.
#[derive(Deserialize)]
pub(crate) struct ModelConfig {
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
    #[serde(default)]
    pub(super) attention_bias: bool,
    #[serde(default)]
    pub(super) mlp_bias: bool,
    #[serde(default)]
    pub eos_token_id: Value,
    #[serde(skip)]
    pub(super) rope: Rope,
}

impl ModelConfig {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&file::read_json(path)?).map_err(|error| error.at(path.display()))
    }

    fn parse(json: &Map<String, Value>) -> Result<Self> {
        let set = |key: &str| json.get(key).filter(|value| !value.is_null());
        if set("model_type").is_none_or(|name| name != "llama") {
            let name = set("model_type").or(set("architectures")).map_or("(none named)".into(), Value::to_string);
            return Err(Error::input(format!("the architecture {} is not supported", printable(&name)))
                .fix("use a model whose model_type is \"llama\", or serve this one elsewhere and use `kind: openai`"));
        }
        for (key, plain) in [
            ("hidden_act", "silu".into()),
            ("rope_interleaved", false.into()),
            ("partial_rotary_factor", 1.0.into()),
            ("quantization_config", Value::Null),
            ("sliding_window", Value::Null),
        ] {
            if let Some(value) =
                set(key).filter(|value| **value != plain && (!value.is_number() || value.as_f64() != plain.as_f64()))
            {
                return Err(unsupported(key, value));
            }
        }
        let mut config: Self = serde_json::from_value(json.clone().into()).map_err(malformed)?;
        config.rope = Rope::parse(json)?;
        config.check()?;
        Ok(config)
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
        ] {
            if !(1..=LARGEST_DIMENSION).contains(&value) {
                return Err(malformed(format!("{key} is {value}, outside 1 to {LARGEST_DIMENSION}")));
            }
        }
        let heads = self.heads();
        if !heads.query.is_multiple_of(heads.kv) {
            return Err(malformed("num_attention_heads is not a multiple of num_key_value_heads"));
        }
        if !heads.size.is_multiple_of(4) || !(4..=LARGEST_HEAD).contains(&heads.size) {
            return Err(unsupported("head_dim", &heads.size.into())
                .fix(format!("use a model whose head size is a multiple of 4, up to {LARGEST_HEAD}")));
        }
        Ok(())
    }

    pub fn context(&self) -> usize {
        self.max_position_embeddings.unwrap_or(2048)
    }

    pub(super) fn epsilon(&self) -> f32 {
        self.rms_norm_eps.unwrap_or(1e-6)
    }

    pub(super) fn heads(&self) -> Heads {
        let query = self.num_attention_heads;
        Heads {
            query,
            kv: self.num_key_value_heads.unwrap_or(query),
            size: self.head_dim.unwrap_or(self.hidden_size / query),
        }
    }
}

pub(super) fn unsupported(key: &str, value: &Value) -> Error {
    let value = printable(&crate::text::excerpt(&value.to_string(), 80));
    Error::input(format!("{key} = {value} is not supported")).fix("use a model without this option")
}

pub(super) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::input(cause).fix("correct the file, or download it again")
}
