//! The whole spec as a type, its checks of meaning, and the form in which it is saved.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    CachePolicy, Document, Gate, Load, Problem, RequestSettings, Slo, Source, Surroundings, TargetSpec, Timeouts,
    variants,
};
use crate::{digest::Pin, text::Tokenizer};

const VERSION: u32 = 1;

/// A benchmark: what to send, where, how fast, and what counts as passing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "inferlab spec")]
pub(crate) struct Settings {
    /// The version of the spec format.
    #[serde(default = "version")]
    #[schemars(range(min = 1))]
    pub version: u32,
    /// The run's name. Default: the file's stem.
    #[serde(default)]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// Decides the population, the arrival times and the embedded engine's sampling.
    #[serde(default)]
    pub seed: u64,
    /// The tokenizer that lengths are counted with. Default: the target's.
    #[serde(default)]
    pub tokenizer: Option<TokenizerChoice>,
    /// How prompts are put, and on which route. Default: `flat`, or `server_chat` where the source has messages.
    #[serde(default)]
    pub prompt: Option<PromptKind>,
    /// What is being measured: `kind: embedded` with a `model_path`, or `kind: openai` with a `url`.
    pub target: TargetSpec,
    /// Where the requests come from, such as `{kind: random, input_tokens: 128, output_tokens: 64}`.
    pub source: Source,
    /// How requests are paced.
    #[serde(default)]
    pub load: Load,
    /// What is done about the target's prefix cache. Default: `fresh`; for a whole file, `cold` where
    /// the target can be reset, else `uncontrolled`.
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
    /// From a name to what it changes under `target`, `request` and `timeouts`, such as `{target.quant: all}`. Each gets
    /// the same population. The first is the reference.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(extend("additionalProperties" = {"type": ["object", "null"]}))]
    pub variants: Map<String, Value>,
    /// Bounds that decide the exit code. Unless one gates `error_rate` or `good_ratio`, one failed request fails the run.
    #[serde(default)]
    pub gates: Vec<Gate>,
    /// Let a run pass whose gates are at worst inconclusive.
    #[serde(default)]
    pub allow_inconclusive: bool,
}

pub(super) fn version() -> u32 {
    VERSION
}

pub(super) fn check_version(document: &Document) -> Option<Problem> {
    let newer = document.part::<u32>("version").filter(|&version| version > VERSION)?;
    Some(Problem::new(
        "version",
        format!("this file is version {newer}, and this inferlab reads version {VERSION}"),
        "upgrade inferlab",
    ))
}

/// Where the source and the other parts do not go together.
fn check_pairs(
    source: &Source,
    prompt: Option<PromptKind>,
    target: Option<&TargetSpec>,
    load: Option<&Load>,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    match (target, source.needs_messages()) {
        (Some(TargetSpec::Embedded(_)), _) if source.images().is_some() => {
            problems.push(
                Problem::new(
                    "source.images",
                    "the embedded engine takes no `images`",
                    "remove them, or use `kind: openai`",
                )
                .at_key(),
            );
        }
        (Some(target), key)
            if !target.takes_messages() && (key.is_some() || prompt == Some(PromptKind::ServerChat)) =>
        {
            let at = key.map_or("prompt".into(), |key| format!("source.{key}"));
            problems.push(
                Problem::new(
                    &at,
                    "a `tgi` or `tgi_grpc` target has no chat route",
                    "use `prompt: rendered_chat`, or `kind: openai`",
                )
                .at_key(),
            );
        }
        _ => {}
    }
    if source.is_generated() && load.is_some_and(|load| load.trace.is_some()) {
        problems.push(
            Problem::new(
                "load.trace",
                "a made-up source has no timestamps",
                "use `rate`, or a `replay` or `dataset` with timestamps",
            )
            .at_key(),
        );
    }
    problems
}

/// A tokenizer, with or without a pin.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum TokenizerChoice {
    /// A `tokenizer.json`, its folder, a hub id, an RWKV World vocabulary, or `bytes` (id = byte).
    Named(#[schemars(length(min = 1))] String),
    /// The same, pinned.
    Pinned {
        /// A `tokenizer.json`, its folder, or a hub id.
        #[schemars(length(min = 1))]
        path: String,
        /// The digest of its `tokenizer.json`.
        #[serde(default)]
        expected_sha256: Option<Pin>,
    },
}

impl TokenizerChoice {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        match &tokenizer.sha256 {
            Some(sha256) => Self::Pinned { path: tokenizer.name.clone(), expected_sha256: Some(Pin(sha256.clone())) },
            None => Self::Named(tokenizer.name.clone()),
        }
    }

    pub fn parts(&self) -> (&str, Option<&str>) {
        match self {
            Self::Named(path) => (path, None),
            Self::Pinned { path, expected_sha256 } => (path, expected_sha256.as_ref().map(|pin| pin.0.as_str())),
        }
    }
}

/// How prompts are put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PromptKind {
    /// Text, on the completions route.
    Flat,
    /// The chat template is applied here and the text goes to the completions route. The length is the rendered prompt's.
    RenderedChat,
    /// Messages, on the chat route. The length is that of their contents.
    ServerChat,
}

impl Settings {
    /// Checks each part that the schema found sound, so that one pass reports everything.
    pub(super) fn check(document: &Document) -> Vec<Problem> {
        let mut problems = Self::check_parts(document);
        problems.extend(document.part::<Map<String, Value>>("variants").iter().flat_map(variants::check));
        problems
    }

    /// The same, for all but the variants.
    pub(super) fn check_parts(document: &Document) -> Vec<Problem> {
        let mut problems: Vec<Problem> = check_version(document).into_iter().collect();
        if let Some((Tokenizer::BYTES, Some(_))) =
            document.part::<TokenizerChoice>("tokenizer").as_ref().map(TokenizerChoice::parts)
        {
            problems.push(Problem::new(
                "tokenizer.expected_sha256",
                "the `bytes` tokenizer has no file to pin",
                "write `tokenizer: bytes`",
            ));
        }
        let target = document.part::<TargetSpec>("target");
        let load = document.part_or_default::<Load>("load");
        let request = document.part_or_default::<RequestSettings>("request");
        problems.extend(target.iter().flat_map(TargetSpec::check));
        if let Some(source) = document.part::<Source>("source") {
            let (prompt, cache) = (document.part("prompt"), document.part::<CachePolicy>("cache"));
            problems.extend(source.check(prompt, document.folder()));
            problems.extend(check_pairs(&source, prompt, target.as_ref(), load.as_ref()));
            problems.extend(cache.zip(load.as_ref()).and_then(|(cache, load)| cache.check(&source, load)));
        }
        problems.extend(load.iter().flat_map(Load::check));
        problems.extend(request.iter().flat_map(|request| request.check(target.as_ref(), document.folder())));
        problems.extend(document.part::<Timeouts>("timeouts").iter().flat_map(Timeouts::check));
        problems.extend(document.part::<Slo>("slo").iter().flat_map(|slo| slo.check(request.as_ref())));
        let around = Surroundings { load: load.as_ref(), request: request.as_ref(), lacks_slo: !document.has("slo") };
        for at in (0..document.items("gates")).map(|index| format!("gates.{index}")) {
            problems.extend(document.part::<Gate>(&at).iter().flat_map(|gate| gate.check(&at, around)));
        }
        if load.is_some_and(|load| load.search.is_some()) && document.items("gates") == 0 {
            let fix = "add `gates`, such as `[{metric: ttft_from_due_ms.p90, at_most: 500}]`";
            problems.push(Problem::new("load.search", "a search needs a gate to tell which rates pass", fix).at_key());
        }
        problems
    }

    /// Fills in what follows from the file alone, and frees its paths from its folder.
    pub(super) fn settle(&mut self, stem: &str, folder: &Path) {
        self.name.get_or_insert_with(|| stem.into());
        if self.source.needs_messages().is_some() {
            self.prompt = Some(PromptKind::ServerChat);
        } else if self.source.is_generated() {
            self.prompt.get_or_insert(PromptKind::Flat);
        }
        let is_replay = matches!(self.source, Source::Replay(_));
        if !self.load.is_whole(is_replay) {
            self.cache.get_or_insert(CachePolicy::Fresh);
        }
        self.load.fill_defaults(is_replay);
        self.source.anchor(folder);
        if let Some(TokenizerChoice::Named(path) | TokenizerChoice::Pinned { path, .. }) = &mut self.tokenizer {
            *path = Tokenizer::anchor(path, folder);
        }
        if let TargetSpec::Embedded(engine) = &mut self.target {
            engine.anchor(|_| folder);
        }
        self.request.grammar.iter_mut().for_each(|grammar| grammar.anchor(folder));
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("run")
    }

    /// How a conversation is put.
    pub fn chat_kind(&self) -> PromptKind {
        self.prompt.unwrap_or(if !self.target.takes_messages() {
            PromptKind::RenderedChat
        } else {
            PromptKind::ServerChat
        })
    }

    /// How a lone text is put.
    pub fn text_kind(&self) -> PromptKind {
        self.prompt.unwrap_or(PromptKind::Flat)
    }
}
