//! A prompt that a trace gives as the ids of its blocks of tokens. Its text is too large to hold for every turn.

use crate::request::Prompt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlockPrompt {}

impl BlockPrompt {
    /// Makes the prompt's text. With a salt, that text is new to every cache, and equal blocks still give equal text.
    pub fn assemble(&self, _salt: Option<u64>) -> Prompt {
        todo!()
    }

    /// Returns the number of tokens in one block.
    pub fn block_tokens(&self) -> u32 {
        todo!()
    }

    /// Returns a key for each full block, in order. Two blocks of a population have equal text if their keys are equal.
    pub fn block_keys(&self) -> impl Iterator<Item = u64> {
        std::iter::empty()
    }
}
