//! The part of a model that faces requests. It needs no weights, so a run is checked before they are fetched.

use std::sync::Arc;

use super::Limits;
use crate::{
    engine::{
        Request, Settings,
        grammar::{Grammar, Grammars},
    },
    error::Result,
    text::Tokenizer,
};

#[derive(Clone)]
pub(crate) struct Front {
    pub settings: Settings,
    pub tokenizer: Arc<Tokenizer>,
    pub limits: Limits,
    pub(in crate::engine) end_tokens: Vec<u32>,
    /// The tokens of each of the settings' states. A tuned state has none.
    pub(in crate::engine) prefixes: Vec<Vec<u32>>,
    pub(super) grammars: Arc<Grammars>,
}

impl Front {
    /// Refuses a request that can never run, and gives the index of its state.
    pub fn check(&self, request: &Request) -> Result<Option<usize>> {
        let state = self.settings.state_named(request.state.as_deref())?;
        self.limits.check(request, state.map_or(0, |state| self.prefixes[state].len()))?;
        request.grammar.iter().try_for_each(|grammar| self.grammars.refuse_foreign(grammar))?;
        Ok(state)
    }

    pub fn grammar(&self, text: &str) -> Result<Grammar> {
        self.grammars.compile(text)
    }
}
