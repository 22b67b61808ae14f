//! The spec's `source`: where the requests come from.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Length, PrefixShare, Problem, PromptKind, TimeUnit,
    dataset::Dataset,
    length::PrefixSharing,
    values::{Count, anchor},
};
use crate::digest::Pin;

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
    /// A frozen population or a trace, in its own order and unfiltered.
    Replay(Replay),
}

/// Made-up prompts of exact lengths.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Random {
    /// The prompt's length, exact after re-encoding.
    pub input_tokens: Length,
    /// The output's length, drawn independently of the prompt's.
    pub output_tokens: Length,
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
    /// The output's length.
    pub output_tokens: Length,
    /// How often it is drawn, relative to the others.
    #[schemars(range(max = 1e15), extend("exclusiveMinimum" = 0))]
    pub weight: f64,
}

/// A file that is sent as it is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    /// A frozen population, a trace, or another tool's prompt file. The format is found from the content.
    pub path: PathBuf,
    /// The digest that the file must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Pin>,
    /// The prefix that the file's prompts share. It is checked against them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_sharing: Option<PrefixSharing>,
    /// The unit of the file's timestamps, where they are numbers. Default: that of its format, or of Unix time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp_unit: Option<TimeUnit>,
    /// Images to attach to each request. The entries must be messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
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

/// Images, attached at run time. They stay out of the frozen file, and have their own digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Images {
    /// In pixels.
    pub width: Count<8192>,
    /// In pixels.
    pub height: Count<8192>,
    /// Images a request.
    #[serde(default = "one")]
    pub count: Count<1024>,
    /// Pictures to resize and send. Default: seeded noise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Pictures>,
}

fn one() -> Count<1024> {
    Count(1)
}

/// A folder of pictures.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pictures {
    /// The folder. Its PNG and JPEG files are used.
    pub path: PathBuf,
}

impl Source {
    /// The shapes of a generated source.
    pub fn shapes(&self) -> Vec<Shape> {
        match self {
            &Self::Random(Random { input_tokens, output_tokens, .. }) => {
                vec![Shape { input_tokens, output_tokens, weight: 1.0 }]
            }
            Self::RandomMixture(mixture) => mixture.shapes.clone(),
            Self::Dataset(_) | Self::Replay(_) => Vec::new(),
        }
    }

    pub fn prefix_sharing(&self) -> Option<PrefixSharing> {
        match self {
            Self::Random(Random { prefix_sharing, .. })
            | Self::RandomMixture(Mixture { prefix_sharing, .. })
            | Self::Replay(Replay { prefix_sharing, .. }) => *prefix_sharing,
            Self::Dataset(_) => None,
        }
    }

    pub fn system_share(&self) -> Option<PrefixShare> {
        if let Self::Random(random) = self { random.shared_system_content } else { None }
    }

    pub fn images(&self) -> Option<&Images> {
        match self {
            Self::Random(Random { images, .. }) | Self::Replay(Replay { images, .. }) => images.as_ref(),
            Self::RandomMixture(_) | Self::Dataset(_) => None,
        }
    }

    pub fn is_generated(&self) -> bool {
        matches!(self, Self::Random(_) | Self::RandomMixture(_))
    }

    /// The key that puts this source on the chat route, if any does.
    pub fn needs_messages(&self) -> Option<&'static str> {
        self.system_share().map(|_| "shared_system_content").or(self.images().map(|_| "images"))
    }

    /// Holds the source's file to the digest that it had in this run.
    pub fn pin(&mut self, sha256: &str) {
        match self {
            Self::Random(Random { corpus: Some(CorpusFile { expected_sha256, .. }), .. })
            | Self::Dataset(Dataset { expected_sha256, .. })
            | Self::Replay(Replay { expected_sha256, .. }) => *expected_sha256 = Some(Pin(sha256.into())),
            Self::Random(_) | Self::RandomMixture(_) => {}
        }
    }

    pub(super) fn anchor(&mut self, folder: &Path) {
        let (file, images) = match self {
            Self::Random(random) => (random.corpus.as_mut().map(|corpus| &mut corpus.path), &mut random.images),
            Self::Replay(replay) => (Some(&mut replay.path), &mut replay.images),
            Self::Dataset(dataset) => return dataset.anchor(folder),
            Self::RandomMixture(_) => return,
        };
        let pictures = images.as_mut().and_then(|images| images.source.as_mut()).map(|source| &mut source.path);
        file.into_iter().chain(pictures).for_each(|path| anchor(path, folder));
    }

    pub(super) fn check(&self, prompt: Option<PromptKind>, folder: &Path) -> Vec<Problem> {
        let mut problems = self.check_sharing(prompt);
        for (index, shape) in self.shapes().iter().enumerate() {
            let at = if let Self::Random(_) = self { "source".into() } else { format!("source.shapes.{index}") };
            problems.extend(shape.input_tokens.check(&format!("{at}.input_tokens")));
            problems.extend(shape.output_tokens.check(&format!("{at}.output_tokens")));
        }
        match self {
            Self::RandomMixture(Mixture { shapes, total_weight: Some(total), .. }) => {
                let sum: f64 = shapes.iter().map(|shape| shape.weight).sum();
                if (sum - total).abs() > 1e-12 * sum {
                    let message = format!("`total_weight` is {total}, but the weights add up to {sum}");
                    problems.push(Problem::new(
                        "source.total_weight",
                        message,
                        "correct it or the weights, or leave it out",
                    ));
                }
            }
            Self::Dataset(dataset) => problems.extend(dataset.check(folder)),
            _ => {}
        }
        problems
    }

    fn check_sharing(&self, prompt: Option<PromptKind>) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut add = |key: &str, message: String, fix: &str| {
            problems.push(Problem::new(&format!("source.{key}"), message, fix).at_key())
        };
        let prefix = self.prefix_sharing().map(PrefixShare::from);
        match (self.needs_messages(), prompt) {
            (Some(key), _) if prefix.is_some() => add(
                "prefix_sharing",
                format!("`prefix_sharing` cannot go with `{key}`, which needs the chat route"),
                "keep one of the two",
            ),
            (Some(key), Some(PromptKind::Flat | PromptKind::RenderedChat)) => {
                add(key, format!("`{key}` needs messages"), "use `prompt: server_chat`")
            }
            (None, Some(PromptKind::ServerChat)) if prefix.is_some() => {
                let message = "a shared prefix cannot be exact when the server applies the template".into();
                add("prefix_sharing", message, "use `prompt: rendered_chat`, or `shared_system_content`");
            }
            _ => {}
        }
        let Some(shortest) = self.shapes().iter().map(|shape| shape.input_tokens.range().0).min() else {
            return problems;
        };
        if let Some(shared) = prefix.map(|share| share.of(shortest)).filter(|&shared| shared > shortest) {
            add(
                "prefix_sharing",
                format!("a prefix of {shared} tokens is longer than the shortest prompt, of {shortest}"),
                "shorten it, or lengthen the prompts",
            );
        }
        if let Some(shared) =
            self.system_share().map(|share| share.of(shortest)).filter(|shared| !(1..shortest).contains(shared))
        {
            let message = format!(
                "a system message of {shared} tokens in a prompt of {shortest} leaves one of the two messages empty"
            );
            add("shared_system_content", message, "leave each at least one token");
        }
        problems
    }
}
