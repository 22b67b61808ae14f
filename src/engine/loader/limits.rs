//! Validates a request against the model's context length and vocabulary.

use crate::{
    engine::Request,
    error::{Error, Result},
};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// A request has at most this many tokens, counting its state's prefix, its prompt and its output.
    pub max_context: usize,
    /// Every token id is below this number.
    pub vocab_size: usize,
}

impl Limits {
    /// `prefix_tokens` is the number of tokens that the request's state puts before the prompt.
    pub(super) fn check_request(&self, request: &Request, prefix_tokens: usize) -> Result<()> {
        self.check_lengths(prefix_tokens, request.prompt.len(), request.max_tokens)?;
        if request.min_tokens > 0 && request.grammar.is_some() {
            return Err(Error::input("min_tokens cannot hold back the end of a grammar").fix("remove one of the two"));
        }
        self.check_token_ids("the prompt", request.prompt.iter().copied())?;
        self.check_token_ids("logit_bias", request.sampling.logit_bias.iter().map(|(id, _)| *id))?;
        request.sampling.check()
    }

    fn check_lengths(&self, prefix: usize, prompt: usize, output: usize) -> Result<()> {
        if prompt == 0 || output == 0 {
            let cause = format!("a request of {prompt} prompt and {output} output tokens is empty");
            return Err(Error::input(cause).fix("give it at least one of each"));
        }
        if (prefix + prompt).saturating_add(output) > self.max_context {
            let state = if prefix > 0 { format!("{prefix} state, ") } else { String::new() };
            let cause = format!(
                "{state}{prompt} prompt and {output} output tokens do not fit the context of {}",
                self.max_context
            );
            return Err(Error::input(cause).fix(
                "shorten the prompt or the output; max_context and cache_tokens set the context, up to the model's own",
            ));
        }
        Ok(())
    }

    /// Fails if an id is outside the vocabulary. The error says that the ids came from `source`.
    pub(super) fn check_token_ids(&self, source: &str, mut ids: impl Iterator<Item = u32>) -> Result<()> {
        if let Some(id) = ids.find(|&id| id as usize >= self.vocab_size) {
            let cause = format!("{source} has token id {id}, but the model has only {} ids", self.vocab_size);
            return Err(Error::input(cause).fix("use the model's own tokenizer"));
        }
        Ok(())
    }
}
