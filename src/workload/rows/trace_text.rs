//! Generates prompts for the rows of a trace, which give only a length and perhaps ids for its blocks of tokens.

use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::Prompt,
    spec::PromptKind,
    workload::{
        compose::{PromptWrapper, WordList},
        context::SourceContext,
    },
};

/// Generates the prompts of one trace from random words.
pub(super) struct TraceTextGenerator<'a> {
    pub word_list: WordList,
    wrapper: PromptWrapper<'a>,
    seed: u64,
    /// The number of tokens that one block id stands for.
    block_tokens: u32,
}

impl<'a> TraceTextGenerator<'a> {
    pub fn new(context: SourceContext<'a>, block_tokens: u32, kind: PromptKind) -> Result<Self> {
        Ok(Self {
            word_list: WordList::new(context.tokenizer)?,
            wrapper: PromptWrapper::new(context.tokenizer, kind)?,
            seed: context.spec.seed,
            block_tokens,
        })
    }

    /// Generates a row's prompt. Blocks with equal ids get equal text, and a short last block is a prefix of the full one.
    pub fn prompt(&self, row_number: u64, prompt_tokens: usize, block_ids: &[u64]) -> Result<Prompt> {
        let template_tokens = self.wrapper.template_tokens;
        if prompt_tokens <= template_tokens {
            let cause =
                format!("a prompt of {prompt_tokens} tokens has no room in a chat template of {template_tokens}");
            return Err(Error::input(cause).fix("use `prompt: flat` or `server_chat`"));
        }
        if !block_ids.is_empty() {
            self.word_list.require_one_token_per_word("`hash_ids`")?;
        }

        let word_count = self.word_list.word_count(prompt_tokens - template_tokens);
        let words_per_block = word_count.min(self.word_list.word_count(self.block_tokens as usize));
        let block_words =
            |&id: &u64| self.word_list.random_words(RandomStream::new(self.seed, "block", &[id]), words_per_block);
        let words = block_ids.iter().flat_map(block_words).take(word_count).collect();

        let mut stream = RandomStream::new(self.seed, "trace", &[row_number]);
        let text = self.word_list.complete_text(words, &mut stream, prompt_tokens, &self.wrapper)?;
        self.wrapper.wrap(text)
    }
}
