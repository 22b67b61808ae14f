//! Presents the turns of a session as entries of their own, which is how a target takes them.

use super::{
    entry::{Entry, EntryDetails, EntryMetadata},
    session::{Turn, TurnInput},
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
        let details = EntryDetails {
            extra: turn.extra.clone(),
            class: self.details.class.clone(),
            model: self.details.model.clone(),
            ..EntryDetails::default()
        };
        Entry { details: details.into(), ..Entry::new(&self.session_id, prompt, turn.output_length, metadata) }
    }

    /// Returns the number of requests that the entry stands for, each of which is one line of the frozen file.
    pub fn request_count(&self) -> usize {
        self.details.session.as_ref().map_or(1, |session| session.turns.len())
    }
}
