//! Tokenizes and validates requests. This needs no weights, so a run can be checked before they are downloaded.

use std::sync::Arc;

use super::Limits;
use crate::{
    engine::{
        config::EngineSettings,
        grammar::{Grammar, GrammarCompiler},
        request::Request,
        structured::StructureCompiler,
    },
    error::{Error, Result},
    request::Message,
    text::{SpecialTokens, TemplateDate, TemplateVariables, Tokenizer},
};

/// The part of a model that prepares requests.
#[derive(Clone)]
pub(crate) struct ModelFrontend {
    pub settings: EngineSettings,
    pub tokenizer: Arc<Tokenizer>,
    pub limits: Limits,
    /// The tokens of the longest request that will come, with its output, if that is known before the model loads.
    pub longest_request: Option<usize>,
    pub(in crate::engine) eos_tokens: Vec<u32>,
    /// Each state in the settings puts these tokens before the prompt. A tuned state has none.
    pub(in crate::engine) state_prefixes: Vec<Vec<u32>>,
    pub(super) grammar_compiler: Arc<GrammarCompiler>,
    pub(in crate::engine) structure_compiler: Arc<StructureCompiler>,
}

impl ModelFrontend {
    /// Fails if a request can never run. Otherwise returns the index of its initial state, if it has one.
    pub fn check_request(&self, request: &Request) -> Result<Option<usize>> {
        let state = self.settings.state_index(request.state.as_deref())?;
        let prefix_tokens = state.map_or(0, |state| self.state_prefixes[state].len());
        self.limits.check_request(request, prefix_tokens)?;
        if let Some(grammar) = &request.grammar {
            self.grammar_compiler.check_same_engine(grammar)?;
        }
        Ok(state)
    }

    /// Returns the tokenizer's end token, or else the first of the model's.
    pub fn main_end_token(&self) -> Option<u32> {
        self.tokenizer.eos_token_id.or(self.eos_tokens.first().copied())
    }

    /// Returns the number of tokens that a state puts before the prompt.
    pub fn prefix_length(&self, state_name: Option<&str>) -> usize {
        match self.settings.state_index(state_name) {
            Ok(Some(state)) => self.state_prefixes[state].len(),
            Ok(None) | Err(_) => 0,
        }
    }

    /// Returns the token ids of a completions prompt.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.check_text_length(text)?;
        self.tokenizer.encode_prompt(text)
    }

    /// Fails if a text is far longer than the context, without using the memory that tokenizing all of it would take.
    fn check_text_length(&self, text: &str) -> Result<()> {
        let context = self.limits.max_context;
        if self.tokenizer.suffix_longer_than(text, context)?.len() == text.len() {
            return Ok(());
        }
        Err(Error::input(format!("the prompt's tokens alone do not fit the context of {context}"))
            .fix("shorten the prompt; max_context and cache_tokens set the context, up to the model's own"))
    }

    /// Returns the token ids of a conversation, up to where the assistant's reply begins.
    pub fn encode_chat(
        &self,
        messages: &[Message],
        date: TemplateDate,
        variables: &TemplateVariables,
    ) -> Result<Vec<u32>> {
        if messages.iter().any(Message::has_media) {
            return Err(Error::input("the embedded engine takes no images or other media").fix("send only text"));
        }
        let for_template = |message: &Message| {
            let mut more = message.more.clone();
            self.structure_compiler.adapt_to_template(&mut more);
            Message { role: message.role.replace("developer", "system"), content: message.text().into(), more }
        };
        let text_messages: Vec<_> = messages.iter().map(for_template).collect();
        let text = self.tokenizer.apply_chat_template_with(&text_messages, date, variables)?;
        self.check_text_length(&text)?;
        self.tokenizer.encode(&text, SpecialTokens::Omit)
    }

    /// Fails if the chat template would leave the tool calls of these messages out of the prompt.
    pub fn check_earlier_calls(&self, messages: &[Message]) -> Result<()> {
        self.structure_compiler.check_earlier_calls(messages)
    }

    /// Compiles a grammar for this model's vocabulary.
    pub fn compile_grammar(&self, source: &str) -> Result<Grammar> {
        self.grammar_compiler.compile(source)
    }
}
