//! Defines the spec's `tokenizer`, with which lengths are counted.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{digest::Pin, document::Problem, text::Tokenizer};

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

    pub(super) fn resolve_path(&mut self, folder: &Path) {
        let (Self::Named(path) | Self::Pinned { path, .. }) = self;
        *path = Tokenizer::resolve_location(path, folder);
    }

    pub(super) fn check(&self) -> Option<Problem> {
        match self {
            Self::Pinned { path, expected_sha256: Some(_) } if path == Tokenizer::BYTES => {
                let message = "the `bytes` tokenizer has no file to pin";
                Some(Problem::new("tokenizer.expected_sha256", message, "write `tokenizer: bytes`"))
            }
            Self::Named(_) | Self::Pinned { .. } => None,
        }
    }
}
