//! Reads a file session by session, although the rows of its sessions may be interleaved.
//!
//! A first pass counts the rows of each session. Later passes then know when a session is complete, and hold only the
//! rows between the start and the end of the earliest session that is not.

use std::collections::VecDeque;

use super::{
    grouping::SessionGrouping,
    join::{join_turns, needs_timestamp},
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    spec::DatasetFormat,
    workload::read::{ReadOptions, Row, RowVisitor},
};

/// Reads a file from its start under these options, and passes each row to the visitor.
pub(in crate::workload) type RowReader<'a> = dyn Fn(&ReadOptions, &mut RowVisitor) -> Result<()> + 'a;

/// The sessions of one file.
#[derive(Default)]
pub(in crate::workload) struct SessionIndex {
    /// The number of rows in each session. It is empty if no rows have to be joined.
    row_counts: Vec<u32>,
    /// Whether a pause is taken from timestamps, so that their unit must be known.
    uses_timestamps: bool,
}

impl SessionIndex {
    /// Reads the file to find its sessions.
    pub fn scan(file: &DataFile, options: &ReadOptions, read: &RowReader) -> Result<Self> {
        let mut grouping = SessionGrouping::default();
        let mut has_sessions = false;
        let mut uses_timestamps = false;
        let mut has_nothing_to_join = false;
        let scanned = read(options, &mut |row| {
            // All rows of such a file have one format. An error is the only way to stop the reading.
            if matches!(row.format, DatasetFormat::Azure | DatasetFormat::Burstgpt | DatasetFormat::Weka) {
                has_nothing_to_join = true;
                return Err(Error::input("the scan is complete"));
            }
            let place = grouping.place(&row).map_err(|error| error.at(file, row.line))?;
            let shows_session = row.later_turns.is_some() || row.turn.as_ref().is_some_and(|turn| turn.shows_session());
            has_sessions |= shows_session || place.turn > 0;
            uses_timestamps |= place.turn > 0 && needs_timestamp(&row) && row.has_timestamp_field();
            Ok(())
        });
        if has_nothing_to_join {
            return Ok(Self::default());
        }
        scanned?;
        Ok(if has_sessions { Self { row_counts: grouping.row_counts, uses_timestamps } } else { Self::default() })
    }

    /// Passes the first row of each session to `visit`, with the others as its `later_turns`.
    pub fn for_each_row(
        &self,
        file: &DataFile,
        options: &ReadOptions,
        read: &RowReader,
        visit: &mut RowVisitor,
    ) -> Result<()> {
        if self.row_counts.is_empty() {
            return read(options, visit);
        }
        let options =
            ReadOptions { uses_timestamps: options.uses_timestamps || self.uses_timestamps, ..options.clone() };
        let mut grouping = SessionGrouping::default();
        // The rows of the sessions from `first_open` on.
        let mut open: VecDeque<Vec<Row>> = VecDeque::new();
        let mut first_open = 0;
        read(&options, &mut |mut row| {
            let place = grouping.place(&row).map_err(|error| error.at(file, row.line))?;
            if let Some(parent_turn) = place.parent_turn {
                row.turn.get_or_insert_default().waits_for = Some(vec![parent_turn]);
            }
            if place.turn == 0 {
                open.push_back(Vec::new());
            }
            let rows = place.session.checked_sub(first_open).and_then(|index| open.get_mut(index));
            rows.ok_or_else(|| changed_file_error(file))?.push(row);

            while open.front().is_some_and(|rows| self.row_counts.get(first_open) == Some(&(rows.len() as u32))) {
                let rows = open.pop_front().unwrap_or_default();
                first_open += 1;
                visit(join_turns(rows).map_err(|error| error.in_file(file))?)?;
            }
            Ok(())
        })?;
        if open.is_empty() { Ok(()) } else { Err(changed_file_error(file)) }
    }
}

fn changed_file_error(file: &DataFile) -> Error {
    Error::input(format!("{} changed while it was read", file.path.display())).fix("replay a copy of it")
}
