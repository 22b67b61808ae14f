//! Defines the spec's `tokenizer`, with which lengths are counted.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{prompt::PromptKind, source::Source, target::TargetSpec};
use crate::{digest::Pin, document::Problem, text::Tokenizer};

/// A tokenizer, with or without a pin.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum TokenizerChoice {
    /// A `tokenizer.json`, its folder, a hub id, a `.gguf` file, an RWKV World vocabulary, `bytes` (id = byte),
    /// `server` (the server's tokenize route), or `approximate` (common words, calibrated by the server's counts).
    Named(#[schemars(length(min = 1))] String),
    /// The same, pinned.
    Pinned {
        /// A `tokenizer.json`, its folder, a hub id, or a `.gguf` file.
        #[schemars(length(min = 1))]
        path: String,
        /// The digest of its `tokenizer.json`, or of the metadata of its `.gguf` file.
        #[serde(default)]
        expected_sha256: Option<Pin>,
    },
}

/// Where a chosen tokenizer is, however the spec wrote the choice.
pub(crate) struct TokenizerSource<'a> {
    pub path: &'a str,
    /// The digest that the tokenizer's file must have.
    pub expected_sha256: Option<&'a str>,
}

impl TokenizerChoice {
    /// Returns the choice that names `tokenizer`, pinned to its digest if it has one.
    pub fn from_tokenizer(tokenizer: &Tokenizer) -> Self {
        match &tokenizer.sha256 {
            Some(sha256) => Self::Pinned { path: tokenizer.name.clone(), expected_sha256: Some(Pin(sha256.clone())) },
            None => Self::Named(tokenizer.name.clone()),
        }
    }

    /// Returns the tokenizer's path and the digest that it must have.
    pub fn source(&self) -> TokenizerSource<'_> {
        match self {
            Self::Named(path) => TokenizerSource { path, expected_sha256: None },
            Self::Pinned { path, expected_sha256 } => {
                TokenizerSource { path, expected_sha256: expected_sha256.as_ref().map(|pin| pin.0.as_str()) }
            }
        }
    }

    /// Returns whether the choice is `server` or `approximate`, which both ask the target's server.
    pub fn needs_server(&self) -> bool {
        matches!(self.source().path, Tokenizer::SERVER | Tokenizer::APPROXIMATE)
    }

    pub(super) fn resolve_path(&mut self, folder: &Path) {
        if !self.needs_server() {
            let (Self::Named(path) | Self::Pinned { path, .. }) = self;
            *path = Tokenizer::resolve_location(path, folder);
        }
    }

    pub(super) fn check(&self) -> Option<Problem> {
        let TokenizerSource { path, expected_sha256 } = self.source();
        let has_no_file = path == Tokenizer::BYTES || self.needs_server();
        (has_no_file && expected_sha256.is_some()).then(|| {
            let message = format!("the `{path}` tokenizer has no file to pin");
            Problem::new("tokenizer.expected_sha256", message, format!("write `tokenizer: {path}`"))
        })
    }

    /// Refuses `server` and `approximate` in a spec that they cannot serve.
    pub(super) fn check_use(
        &self,
        target: &TargetSpec,
        source: &Source,
        prompt: Option<PromptKind>,
    ) -> Option<Problem> {
        let obstacle = Self::obstacle_to_server(target, source, prompt).filter(|_| self.needs_server())?;
        let name = self.source().path;
        let fix = format!(
            "name the model's hub id, folder, tokenizer.json or .gguf file; a file called `{name}` is `./{name}`"
        );
        Some(Problem::new("tokenizer", format!("`tokenizer: {name}` cannot be used, as {obstacle}"), fix))
    }

    /// Returns why a spec needs a tokenizer on this machine, if it does.
    pub fn obstacle_to_server(target: &TargetSpec, source: &Source, prompt: Option<PromptKind>) -> Option<String> {
        if target.http_endpoint().is_none() {
            Some(format!("a target of `kind: {}` has no HTTP server to count tokens", target.kind()))
        } else if prompt == Some(PromptKind::RenderedChat) {
            Some("`prompt: rendered_chat` needs the model's chat template".into())
        } else if source.parts().into_iter().any(Source::has_corpus) {
            Some("cutting a `corpus` to exact lengths needs the model's vocabulary".into())
        } else {
            None
        }
    }
}
