//! Defines the spec's `source`: where the requests come from.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    api::ReplyKind,
    classes::Classes,
    dataset::Dataset,
    images::Images,
    length::{Length, PrefixShare, PrefixSharing},
    prompt::PromptKind,
    replay::Replay,
    think_time::ThinkTime,
    values::{Count, resolve_path},
};
use crate::{digest::Pin, document::Problem};

/// `total_weight` may differ from the sum of the weights by this fraction, which allows for rounding.
const WEIGHT_TOLERANCE: f64 = 1e-12;
/// A generated query is about as long as a question.
const DEFAULT_QUERY_TOKENS: Length = Length::Fixed(Count(16));

/// Where the requests come from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Source {
    /// Made-up prompts of exact lengths.
    Random(Random),
    /// Made-up prompts in several shapes, drawn by weight.
    RandomMixture(Mixture),
    /// Rows drawn from a catalog's dataset or from a local file.
    Dataset(Dataset),
    /// A frozen population, a trace or a log, in its own order.
    Replay(Replay),
    /// Kinds of traffic that are drawn by weight, each with a source of its own.
    Classes(Classes<Source>),
}

/// Made-up prompts of exact lengths.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Random {
    /// The prompt's length, exact after re-encoding. For embeddings and rerank, the length of each input.
    pub input_tokens: Length,
    /// The output's length, drawn independently of the prompt's. Every API needs it but embeddings and rerank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<Length>,
    /// The number of turns, which makes each entry a session. `input_tokens` is then each turn's new user text, and a
    /// system message comes on top of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<Length>,
    /// The pause between a reply and the next turn of its session. Default: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub think_time: Option<ThinkTime>,
    /// The length of a rerank request's query. Default: 16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query_tokens: Option<Length>,
    /// A prefix that the prompts share. Not with `server_chat`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_sharing: Option<PrefixSharing>,
    /// A common system message, with the rest of the length in the user's. `server_chat` only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_system_content: Option<PrefixShare>,
    /// A text file that prompts are cut from, instead of being made up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corpus: Option<CorpusFile>,
    /// Images to attach to each request. `server_chat` only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
}

/// Made-up prompts in several shapes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mixture {
    /// The shapes, drawn with replacement by weight.
    #[schemars(length(min = 1))]
    pub shapes: Vec<Shape>,
    /// A check: it must equal the sum of the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_weight: Option<f64>,
    /// The length of a rerank request's query. Default: 16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query_tokens: Option<Length>,
    /// A prefix that the prompts share. Not with `server_chat`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_sharing: Option<PrefixSharing>,
}

/// One shape of a mixture.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shape {
    /// The prompt's length.
    pub input_tokens: Length,
    /// The output's length. Every API needs it but embeddings and rerank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<Length>,
    /// How often it is drawn, relative to the others.
    #[schemars(range(max = 1e15), extend("exclusiveMinimum" = 0))]
    pub weight: f64,
}

/// A text file that prompts are cut from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Corpus")]
pub(crate) struct CorpusFile {
    /// The file. It must be at least as long as the longest prompt.
    pub path: PathBuf,
    /// The digest that it must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Pin>,
}

impl Source {
    /// Returns the shapes of a generated source. A source that is a file has none.
    pub fn shapes(&self) -> Vec<Shape> {
        match self {
            &Self::Random(Random { input_tokens, output_tokens, .. }) => {
                vec![Shape { input_tokens, output_tokens, weight: 1.0 }]
            }
            Self::RandomMixture(mixture) => mixture.shapes.clone(),
            Self::Dataset(_) | Self::Replay(_) | Self::Classes(_) => Vec::new(),
        }
    }

    /// Returns the length of a generated query.
    pub fn query_tokens(&self) -> Length {
        match self {
            Self::Random(Random { query_tokens: Some(length), .. })
            | Self::RandomMixture(Mixture { query_tokens: Some(length), .. }) => *length,
            _ => DEFAULT_QUERY_TOKENS,
        }
    }

    pub fn prefix_sharing(&self) -> Option<PrefixSharing> {
        match self {
            Self::Random(Random { prefix_sharing, .. })
            | Self::RandomMixture(Mixture { prefix_sharing, .. })
            | Self::Replay(Replay { prefix_sharing, .. }) => *prefix_sharing,
            Self::Dataset(_) | Self::Classes(_) => None,
        }
    }

    /// Returns the part of each prompt that is a common system message.
    pub fn shared_system_content(&self) -> Option<PrefixShare> {
        if let Self::Random(random) = self { random.shared_system_content } else { None }
    }

    pub fn images(&self) -> Option<&Images> {
        match self {
            Self::Random(Random { images, .. }) | Self::Replay(Replay { images, .. }) => images.as_ref(),
            Self::RandomMixture(_) | Self::Dataset(_) | Self::Classes(_) => None,
        }
    }

    pub fn has_corpus(&self) -> bool {
        matches!(self, Self::Random(random) if random.corpus.is_some())
    }

    /// Returns whether the prompts are made up, and not read from a dataset or a trace.
    pub fn is_generated(&self) -> bool {
        matches!(self, Self::Random(_) | Self::RandomMixture(_))
    }

    /// Returns whether the entries may name their own models, which are then known only once the population is made.
    pub fn may_name_models(&self) -> bool {
        match self {
            Self::Replay(replay) => replay.may_name_models(),
            _ => self.classes().any(|(_, class)| class.model.is_some() || class.source.may_name_models()),
        }
    }

    /// Returns whether the spec itself asks for sessions. A file may have some even if it does not.
    pub fn has_turns(&self) -> bool {
        let has_turns = |source: &Self| {
            matches!(
                source,
                Self::Random(Random { turns: Some(_), .. }) | Self::Dataset(Dataset { turns: Some(_), .. })
            )
        };
        self.parts().into_iter().any(has_turns)
    }

    /// Returns the key of this source that works only on the chat route, if one is set.
    pub(super) fn chat_only_key(&self) -> Option<&'static str> {
        if matches!(self, Self::Random(Random { turns: Some(_), .. })) {
            Some("turns")
        } else if self.shared_system_content().is_some() {
            Some("shared_system_content")
        } else if self.images().is_some() {
            Some("images")
        } else {
            None
        }
    }

    /// Pins the source's file to the digest that it had in this run.
    pub fn pin(&mut self, sha256: &str) {
        match self {
            Self::Random(Random { corpus: Some(CorpusFile { expected_sha256, .. }), .. })
            | Self::Dataset(Dataset { expected_sha256, .. })
            | Self::Replay(Replay { expected_sha256, .. }) => *expected_sha256 = Some(Pin(sha256.into())),
            Self::Random(_) | Self::RandomMixture(_) | Self::Classes(_) => {}
        }
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        match self {
            Self::Random(random) => {
                if let Some(corpus) = &mut random.corpus {
                    resolve_path(&mut corpus.path, folder);
                }
                if let Some(images) = &mut random.images {
                    images.resolve_path(folder);
                }
            }
            Self::Replay(replay) => {
                resolve_path(&mut replay.path, folder);
                if let Some(images) = &mut replay.images {
                    images.resolve_path(folder);
                }
            }
            Self::Dataset(dataset) => dataset.resolve_paths(folder),
            Self::Classes(source) => source.classes.values_mut().for_each(|class| class.source.resolve_paths(folder)),
            Self::RandomMixture(_) => {}
        }
    }

    pub(super) fn check(&self, prompt: Option<PromptKind>, replies: Option<ReplyKind>, folder: &Path) -> Vec<Problem> {
        let mut problems = Vec::new();
        problems.extend(self.check_route(prompt));
        problems.extend(self.check_shared_lengths());
        for (index, shape) in self.shapes().iter().enumerate() {
            let path = if let Self::Random(_) = self { "source".into() } else { format!("source.shapes.{index}") };
            problems.extend(shape.input_tokens.check(&format!("{path}.input_tokens")));
            problems.extend(shape.output_tokens.and_then(|length| length.check(&format!("{path}.output_tokens"))));
        }
        problems.extend(self.query_tokens().check("source.query_tokens"));
        match self {
            Self::RandomMixture(mixture) => problems.extend(mixture.check_total_weight()),
            Self::Dataset(dataset) => problems.extend(dataset.check(replies, folder)),
            Self::Random(random) => problems.extend(random.check_turns()),
            Self::Replay(replay) => problems.extend(replay.check(replies)),
            Self::Classes(_) => {}
        }
        problems
    }

    /// Checks that the source's keys and `prompt` agree on whether requests go to the chat route.
    fn check_route(&self, prompt: Option<PromptKind>) -> Option<Problem> {
        let has_prefix_sharing = self.prefix_sharing().is_some();
        match (self.chat_only_key(), prompt) {
            (Some(key), _) if has_prefix_sharing => {
                let message = format!("`prefix_sharing` cannot go with `{key}`, which needs the chat route");
                Some(problem_at_key("prefix_sharing", message, "keep one of the two"))
            }
            (Some(key), Some(PromptKind::Flat | PromptKind::RenderedChat)) => {
                Some(problem_at_key(key, format!("`{key}` needs messages"), "use `prompt: server_chat`"))
            }
            (None, Some(PromptKind::ServerChat)) if has_prefix_sharing => {
                let message = "a shared prefix cannot be exact when the server applies the template";
                let fix = "use `prompt: rendered_chat`, or `shared_system_content`";
                Some(problem_at_key("prefix_sharing", message, fix))
            }
            _ => None,
        }
    }

    /// Checks that a shared prefix or system message fits the shortest prompt.
    fn check_shared_lengths(&self) -> Vec<Problem> {
        let Some(shortest) = self.shapes().iter().map(|shape| shape.input_tokens.bounds().min).min() else {
            return Vec::new();
        };
        let mut problems = Vec::new();
        if let Some(sharing) = self.prefix_sharing() {
            let prefix_tokens = PrefixShare::from(sharing).shared_tokens(shortest);
            if prefix_tokens > shortest {
                let message =
                    format!("a prefix of {prefix_tokens} tokens is longer than the shortest prompt, of {shortest}");
                problems.push(problem_at_key("prefix_sharing", message, "shorten it, or lengthen the prompts"));
            }
        }
        if let Some(share) = self.shared_system_content().filter(|_| !self.has_turns()) {
            let system_tokens = share.shared_tokens(shortest);
            if system_tokens == 0 || system_tokens >= shortest {
                let message = format!(
                    "a system message of {system_tokens} tokens in a prompt of {shortest} \
                     leaves one of the two messages empty"
                );
                problems.push(problem_at_key("shared_system_content", message, "leave each at least one token"));
            }
        }
        problems
    }
}

impl Random {
    fn check_turns(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        problems.extend(self.turns.and_then(|turns| turns.check("source.turns")));
        problems.extend(self.think_time.and_then(|time| time.check("source.think_time")));
        if self.turns.is_none() && self.think_time.is_some() {
            let message = "`think_time` is the pause between the turns of a session";
            problems.push(problem_at_key("think_time", message, "add `turns`, or remove it"));
        }
        // Only a number of tokens gives a system message whatever the length of the user's text.
        if self.turns.is_some() && self.shared_system_content.is_some_and(|share| share.shared_tokens(0) == 0) {
            let message = "the system message of a session comes on top of `input_tokens`, so it needs its own length";
            problems.push(problem_at_key("shared_system_content", message, "write it as `{tokens: 1000}`"));
        }
        problems
    }
}

impl Mixture {
    fn check_total_weight(&self) -> Option<Problem> {
        let total_weight = self.total_weight?;
        let sum: f64 = self.shapes.iter().map(|shape| shape.weight).sum();
        if (sum - total_weight).abs() > WEIGHT_TOLERANCE * sum {
            let message = format!("`total_weight` is {total_weight}, but the weights add up to {sum}");
            return Some(Problem::new("source.total_weight", message, "correct it or the weights, or leave it out"));
        }
        None
    }
}

fn problem_at_key(source_key: &str, message: impl Into<String>, fix: &str) -> Problem {
    Problem::new(&format!("source.{source_key}"), message, fix).at_key()
}
