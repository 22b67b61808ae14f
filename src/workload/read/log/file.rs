//! Streams the rows of a log, with the time at which each request started.

use std::{
    ops::ControlFlow,
    sync::{Arc, OnceLock},
};

use super::{column_names::wanted_names, request, times, values::Cell};
use crate::{
    assets::DataFile,
    error::Result,
    spec::{Columns, Replay},
    workload::read::{
        answers::AnswerReader,
        cells,
        date_order::DateOrderDetector,
        dates::{self, DateOrder},
        fields::JsonObject,
        file_object::FileObject,
        filter::RowFilter,
        objects::for_each_object,
        row::{Row, RowVisitor},
        row_error::RowError,
    },
};

/// A file that is read by a replay's `columns`.
pub(in crate::workload) struct LogFile<'a> {
    file: &'a DataFile,
    settings: &'a Replay,
    columns: &'a Columns,
    filter: RowFilter,
    /// The order of day, month and year. Finding it takes a pass over the file, which is made only for a date that is
    /// not in ISO 8601.
    date_order: OnceLock<DateOrder>,
}

impl<'a> LogFile<'a> {
    /// Returns `None` if the replay names no columns.
    pub fn new(file: &'a DataFile, settings: &'a Replay) -> Option<Self> {
        let columns = settings.columns.as_deref()?;
        Some(Self { file, settings, columns, filter: RowFilter(settings.filter.clone()), date_order: OnceLock::new() })
    }

    /// Passes each row that matches the filter to `visit`, and returns the number of the others.
    pub fn read_rows(&self, answers: &AnswerReader, visit: &mut RowVisitor) -> Result<u64> {
        let mut unused_columns = UnusedColumns { used: wanted_names(self.settings), ..UnusedColumns::default() };
        let mut starts_with_date = None;
        self.for_each_matching_object(&mut |object| {
            let line = object.position.line;
            let mut row = request::read(object, self.columns).map_err(|error| error.at(self.file, line))?;
            let timed = self.read_time(object, &mut row, &mut starts_with_date);
            // A request that failed is only counted, so it need not have a time.
            if row.output_length != Some(0) {
                timed?;
            }

            let unused = unused_columns.of(&object.fields);
            if row.ignored_fields.is_empty() {
                row.ignored_fields = unused;
            } else {
                row.note_ignored_fields(unused.iter());
            }
            if let Some(answer) = answers.find(&object.fields) {
                answer.add_to(&mut row);
            }
            visit(row)
        })
    }

    fn for_each_matching_object(&self, visit: &mut dyn FnMut(&FileObject) -> Result<()>) -> Result<u64> {
        let mut filtered_rows = 0;
        for_each_object(self.file, &wanted_names(self.settings), &mut |object| {
            if self.filter.matches(&object.fields) {
                visit(&object)?;
            } else {
                filtered_rows += 1;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(filtered_rows)
    }

    /// Sets a row's timestamp to the start of its request. `starts_with_date` is what the first row had.
    fn read_time(&self, object: &FileObject, row: &mut Row, starts_with_date: &mut Option<bool>) -> Result<()> {
        let Some(name) = &self.columns.timestamp else { return Ok(()) };
        let locate = |error: RowError| error.at(self.file, object.position.line);
        let missing = |name: &str| {
            locate(RowError::new(format!("this row has no `{name}`"), "correct the row, or leave it out with `filter`"))
        };

        let cell = Cell::find_filled(object, &self.columns.timestamp).ok_or_else(|| missing(name))?;
        let date = times::date_text(&cell);
        let time_ms = match date {
            Some(text) => match dates::parse_iso_as_ms(text) {
                Some(time_ms) => time_ms,
                None => times::date_as_ms(text, self.date_order()?).map_err(locate)?,
            },
            None => times::number_as_ms(&cell, self.settings.timestamp_unit).map_err(locate)?,
        };
        if date.is_some() != *starts_with_date.get_or_insert(date.is_some()) {
            return Err(locate(RowError::new("this column of times mixes dates and numbers", dates::DATE_FIX)));
        }
        row.timestamp = Some(time_ms);

        if let Some((name, unit)) = self.columns.latency.as_ref().zip(self.settings.latency_unit) {
            let cell = Cell::find_filled(object, &self.columns.latency).ok_or_else(|| missing(name))?;
            let latency_ms = times::latency_as_ms(&cell, unit).map_err(locate)?;
            row.timestamp = Some(((time_ms - latency_ms) * 1e3).round() / 1e3);
            row.latency_ms = Some(latency_ms);
        }
        Ok(())
    }

    /// Returns the order of day, month and year in the column of times, and reads the whole column the first time.
    fn date_order(&self) -> Result<DateOrder> {
        if let Some(order) = self.date_order.get() {
            return Ok(*order);
        }
        let mut detector = DateOrderDetector::new();
        self.for_each_matching_object(&mut |object| {
            let line = object.position.line;
            let cell = Cell::find_filled(object, &self.columns.timestamp);
            let Some(text) = cell.as_ref().and_then(times::date_text) else { return Ok(()) };
            detector.add(text, line).map_err(|error| error.at(self.file, line))
        })?;
        let order = detector.finish().map_err(|error| error.in_file(self.file))?;
        Ok(*self.date_order.get_or_init(|| order))
    }
}

/// Finds the columns of a row that the spec does not name. Rows with the same columns share the result.
#[derive(Default)]
struct UnusedColumns<'a> {
    used: Vec<&'a str>,
    previous_columns: Vec<String>,
    previous_unused: Arc<[String]>,
}

impl UnusedColumns<'_> {
    fn of(&mut self, fields: &JsonObject) -> Arc<[String]> {
        if !fields.keys().eq(&self.previous_columns) {
            let is_unused = |key: &&String| !self.used.iter().any(|name| cells::refers_to(name, key));
            self.previous_unused = fields.keys().filter(is_unused).cloned().collect();
            self.previous_columns = fields.keys().cloned().collect();
        }
        Arc::clone(&self.previous_unused)
    }
}
