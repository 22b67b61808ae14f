//! Rejects rows that are turns of one conversation.
//!
//! Each such row would be sent without the earlier turns, and without waiting for their replies.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use super::{row::Row, row_error::RowError};
use crate::{spec::DatasetFormat, text::excerpt};

/// Remembers the `session_id`s that a file has had so far.
#[derive(Default)]
pub(super) struct SessionTracker {
    /// The line of each session, by a hash of its id.
    lines: HashMap<u64, u32>,
    hasher: RandomState,
}

impl SessionTracker {
    /// Records a row's session, and fails if an earlier row had the same one.
    pub fn check_and_add(&mut self, row: &Row) -> Result<(), RowError> {
        // A row of any other format holds its whole conversation.
        if !matches!(row.format, DatasetFormat::Frozen | DatasetFormat::Prompts | DatasetFormat::Mooncake) {
            return Ok(());
        }
        let Some(session_id) = &row.name else { return Ok(()) };
        let Some(earlier_line) = self.lines.insert(self.hasher.hash_one(session_id), row.line) else { return Ok(()) };
        Err(RowError::new(
            format!(
                "this row and line {earlier_line} have the `session_id` `{}`, so they are turns of one conversation, which inferlab does not play",
                excerpt(session_id, 60)
            ),
            "keep one row of each session, or remove `session_id` to send each row as a request of its own",
        ))
    }
}
