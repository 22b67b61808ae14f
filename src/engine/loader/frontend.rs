//! The part of a model that faces requests. It needs no weights, so a run is checked before they are fetched.

use std::sync::Arc;

use super::Limits;
use crate::{
    engine::{
        EngineSettings, Request,
        grammar::{Grammar, Grammars},
    },
    error::{Error, Result},
    request::Message,
    text::{TemplateDate, TemplateVariables, Tokenizer},
};

#[derive(Clone)]
pub(crate) struct ModelFrontend {
    pub settings: EngineSettings,
    pub tokenizer: Arc<Tokenizer>,
    pub limits: Limits,
    pub(in crate::engine) end_tokens: Vec<u32>,
    /// The tokens of each of the settings' states. A tuned state has none.
    pub(in crate::engine) prefixes: Vec<Vec<u32>>,
    pub(super) grammars: Arc<Grammars>,
}

impl ModelFrontend {
    /// Refuses a request that can never run, and gives the index of its state.
    pub fn check(&self, request: &Request) -> Result<Option<usize>> {
        let state = self.settings.state_named(request.state.as_deref())?;
        self.limits.check(request, state.map_or(0, |state| self.prefixes[state].len()))?;
        request.grammar.iter().try_for_each(|grammar| self.grammars.refuse_foreign(grammar))?;
        Ok(state)
    }

    /// The tokens that a state puts before the prompt.
    pub fn prefix_length(&self, state: Option<&str>) -> usize {
        self.settings.state_named(state).ok().flatten().map_or(0, |state| self.prefixes[state].len())
    }

    /// The ids of a completions prompt.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.refuse_overlong(text)?;
        self.tokenizer.encode_prompt(text)
    }

    /// Refuses a text that is far over the context, without the memory that tokenizing all of it would take.
    fn refuse_overlong(&self, text: &str) -> Result<()> {
        let context = self.limits.context;
        if self.tokenizer.tail(text, context)?.len() == text.len() {
            return Ok(());
        }
        Err(Error::input(format!("the prompt's tokens alone do not fit the context of {context}"))
            .fix("shorten the prompt; max_context and cache_tokens set the context, up to the model's own"))
    }

    /// The ids of a conversation, up to where the assistant is to speak.
    pub fn encode_chat(
        &self,
        messages: &[Message],
        date: TemplateDate,
        variables: &TemplateVariables,
    ) -> Result<Vec<u32>> {
        if messages.iter().any(Message::has_media) {
            return Err(Error::input("the embedded engine takes no images or other media").fix("send only text"));
        }
        let as_template_expects = |message: &Message| Message {
            role: message.role.replace("developer", "system"),
            content: message.text().into(),
            more: message.more.clone(),
        };
        let plain: Vec<_> = messages.iter().map(as_template_expects).collect();
        let text = self.tokenizer.render_with(&plain, date, variables)?;
        self.refuse_overlong(&text)?;
        self.tokenizer.encode(&text, false)
    }

    pub fn grammar(&self, text: &str) -> Result<Grammar> {
        self.grammars.compile(text)
    }
}
