//! Presents the turns of a session as entries of their own, which is how a target takes them.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use super::{
    entry::{Entry, EntryMetadata},
    session::{Session, Turn, TurnInput},
    sharing,
};
use crate::request::Prompt;

impl Turn {
    /// Returns the index of the turn whose prompt and reply this one resends.
    pub fn continued_turn(&self) -> Option<usize> {
        let first_awaited = self.waits_for.first().map(|&index| index as usize);
        first_awaited.filter(|_| matches!(self.input, TurnInput::Delta(_)))
    }

    /// Returns the turn's prompt without any history. Only blocks take the salt.
    pub fn own_prompt(&self, block_salt: Option<u64>) -> Prompt {
        match &self.input {
            TurnInput::Whole(prompt) => prompt.clone(),
            TurnInput::Delta(messages) => Prompt::Chat(messages.clone()),
            TurnInput::Blocks(blocks) => blocks.assemble(block_salt),
        }
    }

    /// Returns the same, but with an empty text in place of blocks, which take long to assemble.
    pub fn prompt_unless_blocks(&self) -> Prompt {
        if self.has_blocks() { Prompt::Text(String::new()) } else { self.own_prompt(None) }
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self.input, TurnInput::Blocks(_))
    }
}

impl Entry {
    /// Returns a turn of this entry's session as a request of its own, with the given prompt.
    pub fn turn_as_entry(&self, turn: &Turn, prompt: Prompt) -> Entry {
        let metadata =
            EntryMetadata { input_length: turn.input_length, source_line: turn.source_line, ..self.metadata };
        Entry {
            extra: turn.extra.clone(),
            class: self.class.clone(),
            model: self.model.clone(),
            ..Entry::new(self.session_id.clone(), prompt, turn.output_length, metadata)
        }
    }

    /// Returns the number of requests that the entry stands for, each of which is one line of the frozen file.
    pub fn request_count(&self) -> usize {
        self.session.as_ref().map_or(1, |session| session.turns.len())
    }

    /// Returns, for each turn of this entry's session, how much of its own prompt may rightly come from a cache.
    pub fn reusable_lengths(&self, session: &Session) -> Vec<u32> {
        let mut lengths = repeated_block_tokens(session);
        if session.turns.iter().skip(1).any(|turn| matches!(turn.input, TurnInput::Whole(_))) {
            let entries: Vec<Entry> =
                session.turns.iter().map(|turn| self.turn_as_entry(turn, turn.prompt_unless_blocks())).collect();
            for (index, repeated) in sharing::reusable_tokens(&entries).into_iter().enumerate().skip(1) {
                // The reply that a file recorded may be the one that the server gives again.
                let awaited = session.turns[index].waits_for.first();
                let reply_length = awaited.map_or(0, |&awaited| session.turns[awaited as usize].output_length);
                lengths[index] = lengths[index].max(repeated.saturating_add(reply_length));
            }
        }
        for (length, turn) in lengths.iter_mut().zip(&session.turns) {
            *length = (*length).max(self.metadata.reusable_length).min(turn.input_length);
        }
        lengths
    }
}

/// Returns, for each turn, the tokens of the leading blocks with which an earlier turn started too.
fn repeated_block_tokens(session: &Session) -> Vec<u32> {
    let hasher = RandomState::new();
    let mut seen_prefixes = HashSet::new();
    let repeated_tokens = |turn: &Turn| {
        let TurnInput::Blocks(blocks) = &turn.input else { return 0 };
        let mut prefix = 0;
        let mut tokens = 0;
        for key in blocks.block_keys() {
            prefix = hasher.hash_one([prefix, key]);
            if !seen_prefixes.insert(prefix) {
                tokens += blocks.block_tokens();
            }
        }
        tokens
    };
    session.turns.iter().map(repeated_tokens).collect()
}
