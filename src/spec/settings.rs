//! Defines the top level of a spec, and fills in the defaults that depend on several of its sections.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    api::Api,
    cache::CachePolicy,
    cost::Cost,
    gate::Gate,
    launch::{LaunchCommand, Vars},
    load::Load,
    prompt::PromptKind,
    request::RequestSettings,
    slo::Slo,
    source::Source,
    target::TargetSpec,
    timeouts::Timeouts,
    tokenizer::TokenizerChoice,
    version::current_version,
};
use crate::request::{BatchShape, Check};

/// A benchmark: what to send, where, how fast, and what counts as passing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "inferlab spec")]
pub(crate) struct Settings {
    /// The version of the spec format.
    #[serde(default = "current_version")]
    #[schemars(range(min = 1))]
    pub version: u32,
    /// The run's name. Default: the file's stem.
    #[serde(default)]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// Decides the population, the arrival times and the embedded engine's sampling.
    #[serde(default)]
    pub seed: u64,
    /// The tokenizer that lengths are counted with. Default: the model's own, else `server`, else `approximate`. A run
    /// with gates never falls back to `approximate`.
    #[serde(default)]
    pub tokenizer: Option<TokenizerChoice>,
    /// How prompts are put, and on which route. Default: `flat`, or `server_chat` where the source has messages or
    /// the API takes nothing else.
    #[serde(default)]
    pub prompt: Option<PromptKind>,
    /// What is being measured: `kind: embedded` with a `model_path`, or `kind: openai` with a `url`.
    pub target: TargetSpec,
    /// Values that `target.launch` uses as `{NAME}`, for a variant or a sweep to change. A list stands for several
    /// arguments.
    #[serde(default, skip_serializing_if = "Vars::is_empty")]
    pub vars: Vars,
    /// Where the requests come from, such as `{kind: random, input_tokens: 128, output_tokens: 64}`.
    pub source: Source,
    /// How requests are paced.
    #[serde(default)]
    pub load: Load,
    /// What is done about the target's prefix cache. Default: `fresh`; for a whole file or several speeds of a
    /// trace, `cold` where the target can be reset, else `uncontrolled`.
    #[serde(default)]
    pub cache: Option<CachePolicy>,
    /// What every request asks for.
    #[serde(default)]
    pub request: RequestSettings,
    /// How long a request may take before it fails.
    #[serde(default)]
    pub timeouts: Timeouts,
    /// What makes one request good, for `good_ratio` and `goodput_per_s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slo: Option<Slo>,
    /// What each reply's text is checked for, such as `[accuracy]`. Replies then end where the model ends them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("uniqueItems" = true))]
    pub checks: Vec<Check>,
    /// What the deployment costs, for `cost_per_million_output_tokens` and `output_tokens_per_s_per_device`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// From a name to what it changes under `target`, `vars`, `request`, `timeouts` and `cost`, such as `{target.quant: all}`. Each gets
    /// the same population. The first is the reference.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(extend("additionalProperties" = {"type": ["object", "null"]}))]
    pub variants: Map<String, Value>,
    /// From a key of the spec, such as `source.input_tokens`, to a list of values for it. Each combination of values
    /// is a point, which runs all of `load` and all the variants.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(extend("additionalProperties" = {"type": "array", "minItems": 1}))]
    pub sweep: Map<String, Value>,
    /// Bounds that decide the exit code. Unless one gates `error_rate` or `good_ratio`, one failed request fails the run.
    #[serde(default)]
    pub gates: Vec<Gate>,
    /// Let a run pass whose gates are at worst inconclusive.
    #[serde(default)]
    pub allow_inconclusive: bool,
}

impl Settings {
    /// Fills in the defaults that follow from the file alone, and resolves its relative paths against `folder`.
    pub(super) fn resolve(&mut self, default_name: &str, folder: &Path) {
        self.fill_defaults(default_name);
        self.resolve_paths(folder);
    }

    pub(super) fn fill_defaults(&mut self, default_name: &str) {
        self.name.get_or_insert_with(|| default_name.into());
        if self.source.chat_only_key().is_some() {
            self.prompt = Some(PromptKind::ServerChat);
        } else if self.source.is_generated() {
            let default = if self.target.prefers_messages() { PromptKind::ServerChat } else { PromptKind::Flat };
            self.prompt.get_or_insert(default);
        }
        if !self.load.is_whole_file(&self.source) && !self.load.has_several_speeds() {
            self.cache.get_or_insert(CachePolicy::Fresh);
        }
        self.load.fill_defaults(&self.source);
        if let Some(search) = &mut self.load.search {
            search.fill_min_requests(&self.gates);
        }
        if !self.checks.is_empty() {
            self.request.ignore_eos = false;
        }
        if !self.target.generates_text() {
            self.request.ignore_eos = false;
            self.request.stream = false;
        }
    }

    fn resolve_paths(&mut self, folder: &Path) {
        self.source.resolve_paths(folder);
        if let Some(tokenizer) = &mut self.tokenizer {
            tokenizer.resolve_path(folder);
        }
        if let TargetSpec::Embedded(engine) = &mut self.target {
            engine.resolve_paths(|_| folder);
        }
        if let Some(launch) = self.target.http_endpoint_mut().and_then(|endpoint| endpoint.launch.as_mut()) {
            launch.resolve_directory(folder);
        }
        if let Some(grammar) = &mut self.request.grammar {
            grammar.resolve_path(folder);
        }
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("run")
    }

    /// Returns the command that starts the target, if it has one. Without a port, the command keeps its `{port}`.
    pub fn launch_command(&self, port: Option<u16>) -> Option<LaunchCommand> {
        Some(LaunchCommand::new(self.target.launch()?, &self.vars, port))
    }

    /// Returns how a conversation is sent.
    pub fn chat_prompt_kind(&self) -> PromptKind {
        if !self.target.generates_text() {
            return PromptKind::Flat;
        }
        let default = if self.target.has_chat_route() { PromptKind::ServerChat } else { PromptKind::RenderedChat };
        self.prompt.unwrap_or(default)
    }

    /// Returns the batch that a source makes for each embeddings or rerank request. Other APIs have none.
    pub fn batch_shape(&self) -> Option<BatchShape> {
        let api = self.target.named_api().filter(|api| !api.generates_text())?;
        Some(BatchShape { inputs: self.request.batch_size.map_or(1, |size| size.0), has_query: api == Api::Rerank })
    }

    /// Returns how many of the source's texts are joined into one request. A replayed row is a whole request already,
    /// and so is the entry of a class.
    pub fn texts_per_request(&self) -> usize {
        match (self.batch_shape(), &self.source) {
            (None, _) | (_, Source::Replay(_) | Source::Classes(_)) => 1,
            (Some(shape), _) => shape.text_count(),
        }
    }

    /// Returns how a prompt that is a single text is sent.
    pub fn text_prompt_kind(&self) -> PromptKind {
        self.prompt.unwrap_or(PromptKind::Flat)
    }
}
