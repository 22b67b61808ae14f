//! Follows one request's reply through its structure, and divides its text into parts.

use std::sync::Arc;

use super::{
    compiler::Structure,
    parser::{ReplyParser, ReplyParts},
    vocabulary::{Vocabulary, schema_error},
};
use crate::{engine::grammar::MatchState, error::Result, mutex::lock, random::RandomStream};

/// One request's position in its structure.
pub(in crate::engine) struct StructuredMatcher {
    matcher: llguidance::Matcher,
    vocabulary: Arc<Vocabulary>,
    parser: ReplyParser,
    is_open_ended: bool,
    /// The bytes of accepted tokens that have not been taken as text.
    untaken_bytes: Vec<u8>,
}

impl StructuredMatcher {
    /// The ids of the reply's calls are drawn from `call_ids`.
    pub fn new(structure: &Structure, call_ids: RandomStream) -> Self {
        Self {
            // A shallow copy would share its automaton, and so one request could use up the limits of all others.
            matcher: lock(&structure.grammar.prototype).deep_clone(),
            vocabulary: structure.grammar.vocabulary.clone(),
            parser: ReplyParser::new(structure.plan.clone(), call_ids),
            is_open_ended: structure.plan.is_open_ended,
            untaken_bytes: Vec::new(),
        }
    }

    /// Returns whether a token may come next. This is far quicker than listing all that may.
    pub fn allows(&mut self, id: u32) -> Result<bool> {
        if self.vocabulary.end_tokens.contains(&id) {
            return self.matcher.is_accepting().map_err(schema_error);
        }
        if self.vocabulary.bytes_of(id).is_empty() {
            return Ok(false);
        }
        Ok(self.matcher.validate_tokens(&[id]).map_err(schema_error)? == 1)
    }

    /// Returns the ids of the tokens that may come next.
    pub fn allowed_tokens(&mut self) -> Result<Vec<u32>> {
        let mut ids = self.matcher.compute_mask().map_err(schema_error)?.to_list();
        let size = self.vocabulary.size;
        if ids.pop_if(|id| *id as usize == size).is_some() {
            ids.extend(self.vocabulary.end_tokens.iter().filter(|&&id| (id as usize) < size));
        }
        Ok(ids)
    }

    /// Advances past an allowed token.
    pub fn accept(&mut self, id: u32) -> Result<MatchState> {
        let is_complete = if self.vocabulary.end_tokens.contains(&id) {
            !self.is_open_ended
        } else {
            self.matcher.consume_token(id).map_err(schema_error)?;
            self.untaken_bytes.extend(self.vocabulary.bytes_of(id));
            self.matcher.is_stopped()
        };
        Ok(if is_complete { MatchState::Complete } else { MatchState::Partial })
    }

    /// Returns the characters that the accepted tokens have completed, which are exactly those that the grammar saw.
    pub fn take_text(&mut self) -> String {
        let text = self.untaken_bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned();
        self.untaken_bytes.drain(..text.len());
        text
    }

    /// Returns what the next text of the reply adds to each of its parts.
    pub fn divide(&mut self, text: &str) -> ReplyParts {
        self.parser.push(text)
    }

    /// Does the same for the last text, which also brings out what was held back.
    pub fn divide_last(&mut self, text: &str) -> ReplyParts {
        let mut parts = self.parser.push(text);
        self.parser.finish(&mut parts);
        parts
    }
}
