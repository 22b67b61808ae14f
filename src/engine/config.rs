//! The engine's settings. They carry the names and the spellings of Ai00's `ReloadRequest`.

use std::{borrow::Cow, collections::BTreeMap, path::Path};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{assets::Location, digest::Pin, text::Tokenizer};

/// The embedded engine: which model it loads, where it runs, and how it batches.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "inferlab engine settings")]
pub(crate) struct Settings {
    /// A Hugging Face model folder, or a hub id: `org/name` or `org/name@revision`.
    #[schemars(length(min = 1))]
    pub model_path: String,
    /// Pins the weights: one SHA-256 digest, or a map from file name to digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Pins>,
    /// A `tokenizer.json`, its folder, a hub id, or `bytes` (id = byte). Default: the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub tokenizer_path: Option<String>,
    /// How the KV cache is stored, and on wgpu the intermediate tensors too. Sums are always 32-bit.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 2_147_483_648u32))]
    pub cache_tokens: Option<usize>,
    /// Threads of the CPU executor. Default: all cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub threads: Option<usize>,
}

fn default_token_chunk_size() -> usize {
    128
}

fn default_max_batch() -> usize {
    8
}

impl Settings {
    /// Makes the paths, which are relative to `base`, independent of it.
    pub fn anchor(&mut self, base: &Path) {
        self.model_path = Location::anchor(&self.model_path, base);
        self.tokenizer_path = self.tokenizer_path.as_deref().map(|path| Tokenizer::anchor(path, base));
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    #[default]
    #[serde(alias = "Fp16")]
    Fp16,
    #[serde(alias = "Fp32")]
    Fp32,
}

impl Precision {
    pub fn bytes(self) -> usize {
        match self {
            Self::Fp16 => 2,
            Self::Fp32 => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AdapterChoice {
    #[default]
    #[serde(alias = "Auto")]
    Auto,
    #[serde(alias = "Economical")]
    Economical,
    Wgpu,
    Cpu,
    #[serde(alias = "Manual")]
    Manual(usize),
}

// schemars does not list serde's aliases, so these two schemas are written out.

impl JsonSchema for Precision {
    fn schema_name() -> Cow<'static, str> {
        "Precision".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A floating-point width.", "enum": ["fp16", "fp32", "Fp16", "Fp32"]})
    }
}

impl JsonSchema for AdapterChoice {
    fn schema_name() -> Cow<'static, str> {
        "Adapter".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let row = |key: &str| {
            let number = json_schema!({
                "description": "A row of `inferlab adapters`.", "type": "integer", "minimum": 0, "maximum": 1024
            });
            json_schema!({"type": "object", "properties": {key: number}, "required": [key], "additionalProperties": false})
        };
        json_schema!({
            "description": "A choice of device.",
            "anyOf": [
                {"type": "string", "enum": ["auto", "economical", "wgpu", "cpu", "Auto", "Economical"]},
                row("manual"),
                row("Manual"),
            ],
        })
    }
}
