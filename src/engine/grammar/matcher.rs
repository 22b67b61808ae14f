//! Follows one request's output through its grammar.

use kbnf::{AcceptTokenResult, EngineLike};

use super::compiled::{Grammar, PooledEngine};
use crate::error::{Error, Result};

/// Whether the output so far is a whole match of its grammar.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum MatchState {
    Partial,
    Complete,
}

/// One request's position in its grammar.
pub(in crate::engine) struct Matcher {
    grammar: Grammar,
    /// The kbnf engine, which only `drop` takes.
    pooled: Option<PooledEngine>,
}

impl Matcher {
    pub fn new(grammar: &Grammar) -> Self {
        Self { grammar: grammar.clone(), pooled: Some(grammar.take_engine()) }
    }

    /// Returns the ids of the tokens that may come next.
    pub fn allowed_tokens(&mut self) -> impl Iterator<Item = usize> {
        let pooled = self.pooled();
        pooled.masks_computed += 1;
        pooled.engine.compute_allowed_token_ids();
        pooled.engine.allowed_token_ids_from_last_computation().ones()
    }

    /// Advances past an allowed token.
    pub fn accept(&mut self, id: u32) -> Result<MatchState> {
        match self.pooled().engine.try_accept_new_token(id) {
            Ok(AcceptTokenResult::Finished) => Ok(MatchState::Complete),
            Ok(_) => Ok(MatchState::Partial),
            Err(_) => {
                Err(Error::input(format!("kbnf allowed token {id} and then rejected it")).fix("simplify the grammar"))
            }
        }
    }

    fn pooled(&mut self) -> &mut PooledEngine {
        self.pooled.as_mut().expect("a matcher has its engine until it is dropped")
    }
}

impl Drop for Matcher {
    fn drop(&mut self) {
        if let Some(pooled) = self.pooled.take() {
            self.grammar.recycle_engine(pooled);
        }
    }
}
