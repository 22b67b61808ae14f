//! Decides, row by row, which session each row of a file belongs to.

use std::collections::HashMap;

use crate::workload::read::turn::ChatLink;
use crate::{
    spec::DatasetFormat,
    text::excerpt,
    workload::read::{row::Row, row_error::RowError},
};

/// A row's place among the sessions of its file.
#[derive(Clone, Copy)]
pub(super) struct TurnPlace {
    /// The sessions are numbered in the order of their first rows. A row that stands alone counts as one.
    pub session: usize,
    /// The index of the row among those of its session.
    pub turn: u32,
    /// The index of the turn that the row names as its parent.
    pub parent_turn: Option<u32>,
}

/// The latest session with some name.
#[derive(Clone, Copy)]
struct NamedSession {
    session: usize,
    /// Whether its lines have the numbers that `freeze` writes.
    is_numbered: bool,
    /// Whether it is one line as `freeze` writes a request, whose `session_id` is only a name.
    is_frozen_request: bool,
}

/// Places the rows of one file, which it must be given in their order.
#[derive(Default)]
pub(super) struct SessionGrouping {
    /// The number of rows that each session has so far.
    pub row_counts: Vec<u32>,
    by_name: HashMap<Box<str>, NamedSession>,
    by_chat_id: HashMap<Box<str>, TurnPlace>,
}

impl SessionGrouping {
    pub fn place(&mut self, row: &Row) -> Result<TurnPlace, RowError> {
        if let Some(link) = row.turn.as_ref().and_then(|turn| turn.chat.as_ref()) {
            return self.place_by_parent(link);
        }
        // The name of a batch file's row is its `custom_id`, and a row with a list of turns is a whole session.
        let stands_alone = row.format == DatasetFormat::OpenaiBatch || row.later_turns.is_some();
        match &row.name {
            Some(name) if !stands_alone => self.place_by_name(name, row),
            _ => Ok(self.add_to(None)),
        }
    }

    /// Adds a row to a `session`, or else to a new one.
    fn add_to(&mut self, session: Option<usize>) -> TurnPlace {
        let session = session.unwrap_or_else(|| {
            self.row_counts.push(0);
            self.row_counts.len() - 1
        });
        let turn = self.row_counts[session];
        self.row_counts[session] += 1;
        TurnPlace { session, turn, parent_turn: None }
    }

    fn place_by_name(&mut self, name: &str, row: &Row) -> Result<TurnPlace, RowError> {
        let number = row.turn.as_ref().and_then(|turn| turn.number);
        let looks_like_frozen_request = row.is_frozen && row.turn.is_none();
        // Several entries of a frozen file may have one name.
        let continues = |earlier: &&NamedSession| match number {
            Some(number) => number != 1,
            None => !(looks_like_frozen_request && (earlier.is_frozen_request || earlier.is_numbered)),
        };
        let session = self.by_name.get(name).filter(continues).map(|earlier| earlier.session);
        let place = self.add_to(session);

        if let Some(number) = number
            && number != place.turn + 1
        {
            let name = excerpt(name, 60);
            let cause = format!("this row is turn {number} of `{name}`, but follows {} of its rows", place.turn);
            return Err(RowError::new(cause, "keep the turns of a session complete and in their order"));
        }
        let named = NamedSession {
            session: place.session,
            is_numbered: number.is_some(),
            is_frozen_request: looks_like_frozen_request && place.turn == 0,
        };
        self.by_name.insert(name.into(), named);
        Ok(place)
    }

    fn place_by_parent(&mut self, link: &ChatLink) -> Result<TurnPlace, RowError> {
        let place = match &link.parent {
            None => self.add_to(None),
            Some(id) => {
                let parent = *self.by_chat_id.get(&**id).ok_or_else(|| unknown_parent_error(id))?;
                TurnPlace { parent_turn: Some(parent.turn), ..self.add_to(Some(parent.session)) }
            }
        };
        // If an id is used again, the later rows that name it mean the latest row.
        if let Some(id) = &link.id {
            self.by_chat_id.insert(id.as_str().into(), place);
        }
        Ok(place)
    }
}

fn unknown_parent_error(id: &str) -> RowError {
    RowError::new(
        format!("`parent_chat_id` is {}, which is the `chat_id` of no earlier row", excerpt(id, 40)),
        "put each row after its parent, so that no chain is a cycle; to make it a first turn, write -1",
    )
}
