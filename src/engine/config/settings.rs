//! Defines the engine's settings, which have the names and the spellings of Ai00's `ReloadRequest`.

use std::{collections::BTreeMap, ffi::OsStr, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{AdapterChoice, Precision, QuantType, QuantizedLayers};
use crate::{
    assets::{Location, resolve_local_path},
    digest::Pin,
    error::{Error, Result},
    text::{Tokenizer, escape_for_terminal, excerpt},
};

/// A `model_path` with this prefix describes a model with random weights instead of naming files.
pub(crate) const RANDOM_MODEL_PREFIX: &str = "random:";

/// Ai00's clients send the nil UUID to ask for the default state.
const DEFAULT_STATE_ID: &str = "00000000-0000-0000-0000-000000000000";
/// A request that names this state starts from no state, even if there is a default one.
const NO_STATE_NAME: &str = "none";

/// The embedded engine: which model it loads, where it runs, and how it batches.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "inferlab engine settings")]
#[schemars(rename = "Settings")]
pub(crate) struct EngineSettings {
    /// A Hugging Face model folder; a hub id, `org/name[@revision]`; a `.gguf` file, or one on the hub as
    /// `org/name:Q4_K_M[@revision]`; an RWKV `.st` or `.pth` file; or made-up weights of some shape, such as
    /// `random:7b`.
    #[schemars(length(min = 1))]
    pub model_path: String,
    /// Pins the weights: one SHA-256 digest, or a map from file name to digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Pins>,
    /// A `tokenizer.json`, its folder, a hub id, an RWKV World vocabulary, or `bytes` (id = byte). Default: the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub tokenizer_path: Option<String>,
    /// LoRA adapters, blended into the weights at load, before they are quantized.
    #[serde(default)]
    pub lora: Vec<Lora>,
    /// Initial states, which a request picks by name or id.
    #[serde(default)]
    pub state: Vec<InitialState>,
    /// Quantize this many of the first layers, or `all`, which also puts the output head in Int8.
    #[serde(default)]
    pub quant: QuantizedLayers,
    /// The format of the quantized layers.
    #[serde(default)]
    pub quant_type: QuantType,
    /// The width of the KV cache and of intermediate tensors. Sums and recurrent states are always 32-bit.
    #[serde(default)]
    pub precision: Precision,
    /// Most tokens in one forward step, over all requests.
    #[serde(default = "default_token_chunk_size")]
    #[schemars(range(min = 1, max = 16384))]
    pub token_chunk_size: usize,
    /// Most requests resident at once. The rest queue.
    #[serde(default = "default_max_batch")]
    #[schemars(range(min = 1, max = 4096))]
    pub max_batch: usize,
    /// How grammars are read.
    #[serde(default)]
    pub bnf: Bnf,
    /// Where the model runs: `auto` (the fastest hardware GPU, else the CPU), `economical` (the
    /// low-power GPU), `wgpu` (any wgpu adapter, a software one too), `cpu`, or `{manual: N}` (row N
    /// of `inferlab adapters`).
    #[serde(default)]
    pub adapter: AdapterChoice,
    /// The longest request, prompt and output together, in tokens. Default: the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 16_777_216))]
    pub max_context: Option<usize>,
    /// Size of the KV pool in tokens. Default: what `max_batch` requests need, capped to fit the device.
    /// RWKV keeps one snapshot of its state for every 256.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 2_147_483_648u32))]
    pub cache_tokens: Option<usize>,
    /// Threads of the CPU executor. Default: all cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub threads: Option<usize>,
    /// Reuse what earlier requests computed, where a prompt starts as one of theirs did.
    #[serde(default = "default_prefix_cache")]
    pub prefix_cache: bool,
}

/// A LoRA adapter: `W += alpha / rank * B·A`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lora {
    /// A PEFT folder or hub id, or an RWKV adapter's file.
    #[schemars(length(min = 1))]
    pub path: String,
    /// Its strength. Default: a PEFT adapter's own `lora_alpha`, otherwise 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub alpha: Option<f64>,
}

/// A state from which requests can start.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "State")]
pub(crate) struct InitialState {
    /// A state-tuned file of an RWKV model; or a text file, which is prefilled once and precedes each prompt.
    #[schemars(length(min = 1))]
    pub path: String,
    /// What requests call it. Default: the file's name, with or without its extension.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Another thing that they may call it, such as a UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Whether a request that names no state gets this one.
    #[serde(default)]
    pub default: bool,
}

impl InitialState {
    /// Returns every name by which a request may select this state.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        if let Some(name) = &self.name {
            names.push(name.as_str());
        } else {
            let path = Path::new(&self.path);
            names.extend(path.file_name().and_then(OsStr::to_str));
            names.extend(path.file_stem().and_then(OsStr::to_str));
        }
        names.extend(self.id.as_deref());
        names
    }
}

/// How grammars are read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Bnf {
    /// Remember which tokens each state of a grammar allows. It changes only the speed.
    pub enable_bytes_cache: bool,
    /// The rule that the whole output must match.
    #[schemars(length(min = 1))]
    pub start_nonterminal: String,
}

impl Default for Bnf {
    fn default() -> Self {
        Self { enable_bytes_cache: true, start_nonterminal: "start".into() }
    }
}

fn default_prefix_cache() -> bool {
    true
}

fn default_token_chunk_size() -> usize {
    128
}

fn default_max_batch() -> usize {
    8
}

impl EngineSettings {
    /// Resolves each relative path against the folder that `base_folder` returns for the path's key.
    pub fn resolve_paths<'a>(&mut self, base_folder: impl Fn(&str) -> &'a Path) {
        if !self.model_path.starts_with(RANDOM_MODEL_PREFIX) {
            self.model_path = Location::resolve(&self.model_path, base_folder("model_path"));
        }
        self.tokenizer_path =
            self.tokenizer_path.as_deref().map(|path| Tokenizer::resolve_location(path, base_folder("tokenizer_path")));
        for lora in &mut self.lora {
            lora.path = Location::resolve(&lora.path, base_folder("lora"));
        }
        for state in &mut self.state {
            state.path = resolve_local_path(state.path.as_ref(), base_folder("state")).display().to_string();
        }
    }

    /// Returns the index of the state that a request starts from, if it starts from one.
    pub fn state_index(&self, name: Option<&str>) -> Result<Option<usize>> {
        let Some(name) = name.filter(|&name| name != DEFAULT_STATE_ID) else {
            return Ok(self.state.iter().position(|state| state.default));
        };
        let index = self.state.iter().position(|state| state.names().contains(&name));
        if index.is_none() && name != NO_STATE_NAME {
            let known_names: Vec<&str> =
                self.state.iter().flat_map(InitialState::names).chain([NO_STATE_NAME]).collect();
            let known_names = escape_for_terminal(&known_names.join(", "));
            return Err(Error::input(format!("there is no state `{}`", escape_for_terminal(&excerpt(name, 80))))
                .fix(format!("add it to the engine's `state`, or use one of: {known_names}")));
        }
        Ok(index)
    }
}

/// The digests that the weights must have.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Pins {
    /// The digest of the only weights file.
    One(Pin),
    /// The digest of each named file.
    ByFile(BTreeMap<String, Pin>),
}
