//! A prompt that a trace gives as the ids of its blocks of tokens. Its text is too large to hold for every turn.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compose::{BlockText, combine_keys};
use crate::request::Prompt;

/// A whole prompt of an exact length, whose text is assembled when it is needed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlockPrompt {
    pub(super) text: Arc<BlockText>,
    pub(super) tokens: u32,
    pub(super) block_tokens: u32,
    /// Equal ids stand for equal text only within one scope.
    pub(super) scope: u64,
    pub(super) ids: Arc<[u64]>,
    /// Decides the text after the last block, which no other prompt has.
    pub(super) remainder_key: u64,
}

/// The blocks of a prompt. Blocks with the same `scope` and the same id have the same text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Blocks")]
pub(super) struct FrozenBlocks {
    /// The number of tokens in one block.
    #[schemars(range(min = 1))]
    pub size: u32,
    /// The trace within which the ids have a meaning. It is 0 if they have one in the whole file.
    pub scope: u64,
    /// The ids in their order, as the first and the last of each series of consecutive numbers.
    pub ids: Vec<[u64; 2]>,
    /// A digest of what decides the text: the tokenizer's words, the seed and the kind of prompt.
    pub text_digest: String,
}

impl BlockPrompt {
    /// Makes the prompt's text. With a salt, that text is new to every cache, and equal blocks still give equal text.
    pub fn assemble(&self, salt: Option<u64>) -> Prompt {
        let salted = |key: u64| salt.map_or(key, |salt| combine_keys(key, salt));
        let keys = self.all_keys().map(salted);
        self.text.assemble(self.tokens, self.block_tokens, keys, salted(self.remainder_key))
    }

    /// Returns the number of tokens in one block.
    pub fn block_tokens(&self) -> u32 {
        self.block_tokens
    }

    /// Returns a key for each full block, in order. Two blocks of a population have equal text if their keys are equal.
    pub fn block_keys(&self) -> impl Iterator<Item = u64> {
        self.all_keys().take((self.tokens / self.block_tokens()) as usize)
    }

    /// Returns the keys of the full blocks, and of a short last block if that has an id.
    fn all_keys(&self) -> impl Iterator<Item = u64> {
        let scope_key = combine_keys(combine_keys(self.text.key(), self.scope), self.block_tokens.into());
        self.ids.iter().map(move |&id| combine_keys(scope_key, id))
    }

    pub(super) fn to_frozen(&self) -> FrozenBlocks {
        let series = self.ids.chunk_by(|id, next| id.checked_add(1) == Some(*next));
        FrozenBlocks {
            size: self.block_tokens,
            scope: self.scope,
            ids: series.map(|ids| [ids[0], ids[ids.len() - 1]]).collect(),
            text_digest: self.text.digest().into(),
        }
    }
}

impl FrozenBlocks {
    /// Returns the ids one by one. A file may claim any number of them, so the caller must limit what it takes.
    pub fn expanded_ids(&self) -> impl Iterator<Item = u64> {
        self.ids.iter().flat_map(|&[first, last]| first..=last)
    }
}
