//! Translates the metadata of a GGUF file into a `config.json`. A key that nothing translates is refused by name.

use std::collections::BTreeMap;

use gguf_rs_lib::format::MetadataValue;
use serde_json::{Map, Value, json};

use super::names::{OPTIONAL_KEYS, REQUIRED_KEYS, Rename, YARN_KEYS};
use crate::{
    assets::GgufMetadata,
    engine::{
        architectures::{ModelConfig, options::unsupported},
        weights::Checkpoint,
    },
    error::{Error, Result},
};

const EMBEDDING: &str = "token_embd.weight";
const OUTPUT_HEAD: &str = "output.weight";
/// The first two keys only describe how a model was trained. llama.cpp reads the third for none of these families.
const HARMLESS_KEYS: [&str; 3] =
    ["rope.scaling.finetuned", "rope.scaling.original_context_length", "use_parallel_residual"];
/// Only Ollama's converter puts such keys into a text model's file. It also leaves out options that the model needs.
const OLLAMA_VISION_PREFIX: &str = "vision.";
/// No option is a longer list than one with an item for each layer.
const MAX_LIST_ITEMS: usize = 4096;

/// A `config.json` in the making.
pub(super) struct ConfigTranslation<'a> {
    architecture: &'static str,
    /// The tensors still have their GGUF names.
    pub checkpoint: &'a Checkpoint,
    /// The architecture's keys that are not translated yet, without its name.
    keys: BTreeMap<&'a str, &'a MetadataValue>,
    config: Map<String, Value>,
}

impl<'a> ConfigTranslation<'a> {
    /// Starts with the keys that all families share.
    pub fn new(architecture: &'static str, metadata: &'a GgufMetadata, checkpoint: &'a Checkpoint) -> Result<Self> {
        let prefix = format!("{architecture}.");
        let keys =
            metadata.values.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value))).collect();
        let mut translation = Self { architecture, checkpoint, keys, config: Map::new() };

        // An error about a tensor names the file itself.
        let vocab_size = checkpoint.tensor(EMBEDDING)?.shape[0];
        translation.translate_shared_keys(vocab_size).map_err(|error| error.at(&checkpoint.name))?;
        Ok(translation)
    }

    /// Fails if a key is left that would change the forward pass.
    pub fn finish(self) -> Result<ModelConfig> {
        let name = &self.checkpoint.name;
        self.check_other_keys().map_err(|error| error.at(name))?;
        ModelConfig::parse(&self.config)
            .map_err(|error| error.at(format!("{name}: its metadata, read as a config.json")))
    }

    /// Sets the option of each of these keys that the file has.
    pub fn translate_keys(&mut self, keys: &[Rename]) {
        for Rename { gguf, hugging_face } in keys {
            if let Some(value) = self.take(gguf) {
                self.set(hugging_face, value);
            }
        }
    }

    /// Returns the value of one of the architecture's keys, which then counts as translated.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.keys.remove(key).map(to_json)
    }

    /// Sets an option of the `config.json`.
    pub fn set(&mut self, option: &str, value: impl Into<Value>) {
        self.config.insert(option.into(), value.into());
    }

    /// Sets an option of the `config.json`, unless it is set already.
    pub fn set_default(&mut self, option: &str, value: impl Into<Value>) {
        self.config.entry(option).or_insert(value.into());
    }

    /// Returns an option of the `config.json` that is set to a whole number.
    pub fn size(&self, option: &str) -> Option<u64> {
        self.config.get(option)?.as_u64()
    }

    /// Returns the error for a value of one of the architecture's keys that the engine cannot honour.
    pub fn unsupported(&self, key: &str, value: &Value) -> Error {
        unsupported(&format!("{}.{key}", self.architecture), value)
    }

    fn translate_shared_keys(&mut self, vocab_size: usize) -> Result<()> {
        if self.keys.keys().any(|key| key.starts_with(OLLAMA_VISION_PREFIX)) {
            return Err(Error::input("it has Ollama's own layout of a model that takes images")
                .fix("use a file that llama.cpp converted, such as `org/name:Q4_K_M` from the hub"));
        }
        self.set("vocab_size", vocab_size);
        self.set("tie_word_embeddings", !self.checkpoint.has_tensor(OUTPUT_HEAD));
        if let Some(stated) = self.take("vocab_size").filter(|stated| *stated != vocab_size) {
            let stated = format!("{}.vocab_size is {}", self.architecture, stated.as_f64().unwrap_or(f64::NAN));
            return Err(inconsistent(format!("{stated}, but {EMBEDDING} has {vocab_size} rows")));
        }

        for Rename { gguf, hugging_face } in REQUIRED_KEYS {
            match self.take(gguf) {
                Some(value) if value.is_number() => self.set(hugging_face, value),
                Some(value) => return Err(self.unsupported(gguf, &value)),
                None => return Err(inconsistent(format!("its metadata lacks {}.{gguf}", self.architecture))),
            }
        }
        for Rename { gguf, hugging_face } in OPTIONAL_KEYS {
            match self.take(gguf) {
                Some(list) if list.is_array() => return Err(self.unsupported(gguf, &list)),
                Some(value) => self.set(hugging_face, value),
                None => {}
            }
        }
        self.translate_head_size()?;
        self.translate_rope_scaling()
    }

    fn translate_head_size(&mut self) -> Result<()> {
        let even_share = || self.size("hidden_size")?.checked_div(self.size("num_attention_heads")?);
        let default_size = Value::from(even_share());
        let head_size = self.take("attention.key_length").unwrap_or(default_size.clone());
        let value_size = self.take("attention.value_length").unwrap_or(default_size);
        if value_size != head_size {
            return Err(self.unsupported("attention.value_length", &value_size));
        }
        if let Some(rotated) = self.take("rope.dimension_count").filter(|rotated| *rotated != head_size) {
            match rotated.as_u64().zip(head_size.as_u64()) {
                Some((rotated, all)) if rotated < all => self.set("partial_rotary_factor", rotated as f64 / all as f64),
                _ => return Err(self.unsupported("rope.dimension_count", &rotated)),
            }
        }
        self.set("head_dim", head_size);
        Ok(())
    }

    /// As in llama.cpp, scaling is linear unless the file names another kind, and a factor of zero means none.
    fn translate_rope_scaling(&mut self) -> Result<()> {
        let kind = self.take("rope.scaling.type").unwrap_or("linear".into());
        let older_factor = self.take("rope.scale_linear");
        let factor = self.take("rope.scaling.factor").or(older_factor).filter(|factor| !is_off(factor));
        match (kind.as_str(), factor) {
            (Some("none"), _) | (Some("linear"), None) => {}
            (Some("linear"), Some(factor)) => self.set("rope_scaling", json!({"rope_type": kind, "factor": factor})),
            (Some("yarn"), factor) => {
                let mut scaling = json!({"rope_type": kind, "factor": factor});
                for Rename { gguf, hugging_face } in YARN_KEYS {
                    if let Some(value) = self.take(gguf) {
                        scaling[hugging_face] = value;
                    }
                }
                self.set("rope_scaling", scaling);
            }
            _ => return Err(self.unsupported("rope.scaling.type", &kind)),
        }
        Ok(())
    }

    /// Every key of an architecture is about its forward pass, so one that is unknown must be switched off.
    fn check_other_keys(&self) -> Result<()> {
        for (key, value) in self.keys.iter().filter(|(key, _)| !HARMLESS_KEYS.contains(key)) {
            let value = to_json(value);
            if !is_off(&value) {
                return Err(self.unsupported(key, &value));
            }
        }
        Ok(())
    }
}

fn is_off(value: &Value) -> bool {
    *value == false || value.as_f64() == Some(0.0)
}

/// Converts a value. One that is not finite or is too long becomes a text, which no option accepts.
fn to_json(value: &MetadataValue) -> Value {
    match value {
        MetadataValue::Bool(flag) => (*flag).into(),
        MetadataValue::Array(list) if list.len() <= MAX_LIST_ITEMS => list.iter().map(to_json).collect(),
        _ => {
            let integer = value.as_u64().map(Value::from).or(value.as_i64().map(Value::from));
            let float = value.as_f64().filter(|number| number.is_finite()).map(Value::from);
            integer.or(float).unwrap_or_else(|| value.to_string_representation().into())
        }
    }
}

fn inconsistent(cause: String) -> Error {
    Error::input(cause).fix("download the file again, or convert the model again with llama.cpp")
}
