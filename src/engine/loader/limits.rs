//! What a request must stay within.

use crate::{
    engine::Request,
    error::{Error, Result},
};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub context: usize,
    pub vocabulary: usize,
}

impl Limits {
    /// `prefix` tokens of a state come before the prompt.
    pub(super) fn check(&self, request: &Request, prefix: usize) -> Result<()> {
        let (prompt, output) = (request.prompt.len(), request.max_tokens);
        let refuse = |cause: String, fix: &str| Err(Error::input(cause).fix(fix));
        if prompt == 0 || output == 0 {
            return refuse(
                format!("a request of {prompt} prompt and {output} output tokens is empty"),
                "give it at least one of each",
            );
        }
        if (prefix + prompt).saturating_add(output) > self.context {
            let state = if prefix > 0 { format!("{prefix} state, ") } else { String::new() };
            return refuse(
                format!("{state}{prompt} prompt and {output} output tokens do not fit the context of {}", self.context),
                "shorten the prompt or the output; max_context and cache_tokens set the context, up to the model's own",
            );
        }
        if request.min_tokens > 0 && request.grammar.is_some() {
            return refuse("min_tokens cannot hold back the end of a grammar".into(), "remove one of the two");
        }
        self.check_ids("the prompt", request.prompt.iter().copied())?;
        self.check_ids("logit_bias", request.sampling.logit_bias.iter().map(|(id, _)| *id))?;
        request.sampling.check()
    }

    pub(super) fn check_ids(&self, what: &str, mut ids: impl Iterator<Item = u32>) -> Result<()> {
        match ids.find(|&id| id as usize >= self.vocabulary) {
            Some(id) => {
                Err(Error::input(format!("{what} has token id {id}, but the model has only {} ids", self.vocabulary))
                    .fix("use the model's own tokenizer"))
            }
            None => Ok(()),
        }
    }
}
