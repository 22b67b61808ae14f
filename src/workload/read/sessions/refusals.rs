//! Rejects rows that are turns of a session, for a source that draws each row by itself.
//!
//! Each such row would be sent without the earlier turns, and without waiting for their replies.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use crate::{
    spec::DatasetFormat,
    text::excerpt,
    workload::read::{
        fields::{RowFields, as_number},
        row::Row,
        row_error::RowError,
    },
};

const FIX_USE_REPLAY: &str = "use `kind: replay`, which plays the turns of a session in their order";

/// Remembers the `session_id`s that a file has had so far.
#[derive(Default)]
pub(in crate::workload::read) struct SessionRefusals {
    /// The line of each session, by a hash of its id.
    lines: HashMap<u64, u32>,
    hasher: RandomState,
}

impl SessionRefusals {
    /// Fails if the row, or the `fields` that are left of it, show that it is a turn of a session.
    pub fn check(&mut self, row: &mut Row, fields: &mut RowFields) -> Result<(), RowError> {
        if row.output_length.is_some() && fields.has("delay") {
            return Err(RowError::new("`delay` is a pause within a session", FIX_USE_REPLAY));
        }
        // A first turn of Bailian's traces has a negative parent.
        let parent_chat_id = fields.take("parent_chat_id").as_ref().and_then(as_number);
        if parent_chat_id.is_some_and(|id| id >= 0.0) && row.format == DatasetFormat::Mooncake {
            let cause = "this row's `parent_chat_id` makes it a later turn of a session";
            row.error_if_selected = Some(Box::new(RowError::new(cause, FIX_USE_REPLAY)));
        }

        if !row.is_frozen {
            return self.check_name(row);
        }
        // The `session_id` of a frozen entry is only its name, unless it has a `turn`.
        if fields.has("turn") {
            return Err(RowError::new("this row is a turn of a session", FIX_USE_REPLAY));
        }
        Ok(())
    }

    /// Records a row's session, and fails if an earlier row had the same one.
    fn check_name(&mut self, row: &Row) -> Result<(), RowError> {
        // A row of any other format holds its whole conversation.
        if !matches!(row.format, DatasetFormat::Frozen | DatasetFormat::Prompts | DatasetFormat::Mooncake) {
            return Ok(());
        }
        let Some(session_id) = &row.name else { return Ok(()) };
        let Some(earlier_line) = self.lines.insert(self.hasher.hash_one(session_id), row.line) else { return Ok(()) };
        let cause = format!(
            "this row and line {earlier_line} have the `session_id` `{}`, so they are turns of one session",
            excerpt(session_id, 60)
        );
        Err(RowError::new(cause, FIX_USE_REPLAY))
    }
}
