//! Refuses rows that are turns of one conversation: each would be sent without the earlier ones, and without waiting.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use super::{Row, RowError};
use crate::{spec::DatasetFormat, text::excerpt};

/// The line on which each session was first seen, by a hash of its name.
#[derive(Default)]
pub(super) struct Sessions {
    lines: HashMap<u64, u32>,
    hasher: RandomState,
}

impl Sessions {
    pub fn add(&mut self, row: &Row) -> Result<(), RowError> {
        // A row of the other formats holds its whole conversation.
        let may_be_a_turn =
            matches!(row.format, DatasetFormat::Frozen | DatasetFormat::Prompts | DatasetFormat::Mooncake);
        let Some(session) = row.name.as_ref().filter(|_| may_be_a_turn) else { return Ok(()) };
        let Some(earlier) = self.lines.insert(self.hasher.hash_one(session), row.line) else { return Ok(()) };
        Err(RowError::new(
            format!(
                "this row and line {earlier} have the `session_id` `{}`, so they are turns of one conversation, which inferlab does not play",
                excerpt(session, 60)
            ),
            "keep one row of each session, or remove `session_id` to send each row as a request of its own",
        ))
    }
}
