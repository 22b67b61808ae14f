//! The stored description of a run's population, targets, caches, client machine and shards.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    assets,
    case_key::CaseKey,
    digest, engine,
    metric::Dimension,
    spec::{Api, CachePolicy, Routing, SelectableValues, WeightedModel},
    wire::Dialect,
};

/// The requests of a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PopulationSummary {
    /// The digest of `population.jsonl`.
    pub sha256: String,
    /// Its number of lines.
    pub entries: u64,
    /// The tokenizer that lengths were counted with.
    pub tokenizer: String,
    /// The digest of its `tokenizer.json`, or of the metadata of its `.gguf` file. Null if it has no file.
    pub tokenizer_sha256: Option<String>,
    /// How the lengths were estimated. Left out if they are exact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approximate_lengths: Option<ApproximateLengths>,
    /// The digest of the dataset, the replayed file or the corpus.
    pub source_sha256: Option<String>,
    /// The digest of the images, which are not in the file.
    pub images_sha256: Option<String>,
    /// The rows that were passed over on the way, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// The rows whose prompts were cut to `source.max_input_tokens`. Left out if there are none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clipped: Option<u64>,
    /// The fields of the source's rows that were not used.
    #[serde(default)]
    pub ignored_fields: Vec<String>,
    /// Its slices, in order.
    pub slices: Vec<SliceSummary>,
}

/// What the server's counts showed before a run with `tokenizer: approximate`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ApproximateLengths {
    /// The tokens that a common word has.
    pub tokens_per_word: f64,
    /// The tokens that the server adds to a prompt, such as those of its chat template. Lengths leave them out.
    pub added_tokens: u64,
}

/// The entries of one case of one repeat.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SliceSummary {
    /// The case. Null if all cases send this slice.
    pub case: Option<String>,
    /// The repeat, from 0. Null if all repeats send this slice.
    pub repeat: Option<u32>,
    /// The digest of its lines.
    pub sha256: String,
    /// Its number of lines, the warm-up included.
    pub entries: u64,
}

/// What was done about the target's prefix cache.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CacheSummary {
    /// The spec's `cache`, or the default that was chosen.
    pub policy: CachePolicy,
    /// Whether nothing of earlier requests could be reused, in every case and repeat.
    pub cleared: bool,
    /// How, or why not.
    pub detail: String,
    /// What the generated prompts were salted with as they were sent. Null if they were sent as the population has them.
    #[serde(default)]
    pub salt: Option<String>,
    /// Whether the salt made every prompt new to the server. It does not reach text from a file, or images.
    #[serde(default)]
    pub all_salted: bool,
    /// Whether `cleared` rests on a `cache_salt` in each request, which the server does not confirm.
    #[serde(default)]
    pub by_cache_salt: bool,
}

impl CacheSummary {
    /// Returns whether the server may have cached these very prompts from earlier requests.
    pub fn may_be_warm(&self) -> bool {
        (!self.cleared || self.by_cache_salt) && !self.all_salted
    }
}

/// What was measured.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TargetSummary {
    /// The spec's `target.kind`.
    pub kind: String,
    /// The model's name, path or pinned hub id. The names of a mix are joined by commas.
    pub model: Option<String>,
    /// A remote target's address, or its first replica's. A part that came from an environment variable is shown as `${NAME}`.
    pub url: Option<String>,
    /// The digest of its host and port, which tells whether two runs used one server. A launched server has one that
    /// no other run has.
    #[serde(default)]
    pub address_sha256: Option<String>,
    /// All its replicas. Left out unless it has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<ReplicaSummary>,
    /// How each request's replica was chosen. Left out unless it has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,
    /// The models of its mix, with their weights. Left out unless it has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mix: Vec<WeightedModel>,
    /// An `openai` target's API. Left out if each prompt decided its route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    /// An `openai` target's dialect.
    pub server: Option<Dialect>,
    /// What the server states of its version and configuration, by dotted keys and without any secret. It is the first
    /// replica's. Null if it states nothing.
    #[serde(default)]
    pub server_info: Option<serde_json::Map<String, serde_json::Value>>,
    /// How inferlab started the server. Left out if it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<LaunchSummary>,
    /// The spec's `request`, with each secret as its `${NAME}`. Null in the results of release 0.1.0.
    #[serde(default)]
    pub request: Option<serde_json::Map<String, serde_json::Value>>,
    /// The embedded engine's device.
    pub device: Option<String>,
    /// The embedded engine's settings, with the values that the model and the device decided.
    pub engine: Option<engine::EngineSettings>,
    /// The embedded engine's driver, load time and memory.
    pub loaded: Option<engine::EngineFacts>,
}

/// How inferlab started a server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LaunchSummary {
    /// The command after its `env`, with its vars filled in. It keeps `{port}`, and has each secret as a `${NAME}`.
    pub command: String,
    /// The log of each launch, by its path inside the results folder.
    pub logs: Vec<String>,
}

/// One of the addresses that share a target's load.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReplicaSummary {
    /// Its address, as the records have it.
    pub url: String,
    /// The digest of its host and port.
    pub address_sha256: Option<String>,
}

impl TargetSummary {
    /// Returns the address of each replica, or the only one. The embedded engine has none.
    pub fn urls(&self) -> Vec<&str> {
        match self.replicas.as_slice() {
            [] => self.url.as_deref().into_iter().collect(),
            replicas => replicas.iter().map(|replica| replica.url.as_str()).collect(),
        }
    }

    /// Returns the name of each model of the mix, or the only one.
    pub fn model_names(&self) -> Vec<&str> {
        match self.mix.as_slice() {
            [] => self.model.as_deref().into_iter().collect(),
            mix => mix.iter().map(|model| model.name.as_str()).collect(),
        }
    }

    /// Returns the name of each model of the mix, with its share of the requests.
    pub fn model_shares(&self) -> impl Iterator<Item = (&str, f64)> {
        let total_weight: f64 = self.mix.iter().map(|model| model.weight).sum();
        self.mix.iter().map(move |model| (model.name.as_str(), model.weight / total_weight))
    }

    /// Returns the digest of a URL's host and port. All loopback addresses count as one host.
    pub fn digest_of_address(url: &str) -> Option<String> {
        let url = Url::parse(url.trim()).ok()?;
        let host = match url.host_str() {
            _ if assets::is_loopback(&url) => "localhost",
            Some(host) => host,
            // A Unix socket has only a path.
            None => url.path(),
        };
        Some(digest::of_bytes(format!("{host}:{}", url.port_or_known_default().unwrap_or(0)).as_bytes()))
    }

    /// Returns whether both targets have a remote server in common, and so may share a prefix cache.
    pub fn is_same_server(&self, other: &Self) -> bool {
        let other_addresses = other.address_digests();
        self.address_digests().iter().any(|address| other_addresses.contains(address))
    }

    /// Returns the stored digest of each address. The results of release 0.1.0 have only the URL.
    fn address_digests(&self) -> Vec<String> {
        let first = self.address_sha256.clone().or_else(|| Self::digest_of_address(self.url.as_deref()?));
        self.replicas.iter().filter_map(|replica| replica.address_sha256.clone()).chain(first).collect()
    }
}

/// The machine that sent the requests.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Environment {
    /// The version of inferlab.
    pub inferlab: String,
    /// When the run's clock started, in RFC 3339.
    pub started_at: String,
    /// The operating system.
    pub os: String,
    /// The processor's architecture.
    pub arch: String,
    /// The processor's name.
    pub cpu: Option<String>,
    /// The cores that the process could use.
    pub cores: u64,
    /// The memory that it could use.
    pub memory_bytes: Option<u64>,
}

/// One target, with its settings.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct VariantSummary {
    /// Its name. Null in a run without variants.
    pub name: Option<String>,
    /// What was measured.
    pub target: TargetSummary,
    /// What was done about its prefix cache.
    pub cache: CacheSummary,
}

impl VariantSummary {
    /// Returns what a stored gate's `where` can name of this variant.
    pub fn selectable_values(&self) -> SelectableValues<'_> {
        let by_dimension = [(Dimension::Url, self.target.urls()), (Dimension::Model, self.target.model_names())].into();
        SelectableValues { variant: self.name.as_deref(), by_dimension, open_dimensions: Vec::new() }
    }

    /// Returns whether a case was sent to this variant.
    pub fn owns(&self, case: CaseKey) -> bool {
        case.variant == self.name.as_deref()
    }
}

/// How the load was split among machines.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ShardSummary {
    /// The machine whose share this is, from 0. Null once all have been merged.
    pub index: Option<u32>,
    /// The number of machines.
    pub count: u32,
    /// The time between two phases of their timetable.
    pub gap_s: f64,
}

impl ShardSummary {
    /// Returns whether the results cover only one of several machines.
    pub fn is_partial(&self) -> bool {
        self.index.is_some() && self.count > 1
    }
}
