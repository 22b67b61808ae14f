//! Reads the CSV traces of Azure and BurstGPT, whose rows have a time, an input length and an output length.

use std::{borrow::Cow, sync::Arc};

use csv::ByteRecord;

use super::{
    header::{CsvHeader, TraceColumns, is_note, trim_cell},
    numbers,
    records::{CsvRecords, unclosed_quote_error},
};
use crate::{
    assets::DataFile,
    error::Result,
    spec::{DatasetFormat, TimeUnit},
    workload::read::{
        date_order::DateOrderDetector,
        dates::{self, DateOrder, UnixNanoseconds},
        fields::{normalize_name, normalized_chars},
        filter::RowFilter,
        interpreter::RowInterpreter,
        row::{Row, RowBody, RowPosition, RowVisitor, token_count},
        row_error::RowError,
        timestamps::UnitHint,
    },
};

/// The normalized name of the optional column that counts a request's images.
const IMAGE_COUNT_COLUMN: &str = "numimages";

pub(super) fn read(
    file: &DataFile,
    records: CsvRecords,
    columns: TraceColumns,
    interpreter: &mut RowInterpreter,
    visit: &mut RowVisitor,
) -> Result<()> {
    let RowInterpreter { options, timestamps, filtered_rows, .. } = interpreter;
    let image_column = records.header.column(IMAGE_COUNT_COLUMN);
    let ignored_fields = unused_column_names(&records.header, columns, image_column, &options.filter);
    // Azure's traces have dates. A number among them goes to the date parser too, which reads it as a Unix time,
    // unless the spec gives numbers a unit.
    let expects_dates = columns.format == DatasetFormat::Azure && options.timestamp_unit.is_none();
    let mut date_column = DateColumn { file, columns, filter: &options.filter, order: None, first_time: None };
    let mut starts_with_date = None;

    *filtered_rows = for_each_record(file, records, columns, &options.filter, |record| {
        let line = record.position.line;
        let locate = |error: RowError| error.at(file, line);
        let mut row = record.to_row(columns, image_column).map_err(locate)?;
        row.ignored_fields = Arc::clone(&ignored_fields);

        let time = record.cell(columns.time);
        let is_date = expects_dates || time.contains(':');
        let milliseconds = if is_date {
            date_column.elapsed_ms(time, line)?
        } else {
            let number = numbers::parse_timestamp(time, record.header.delimiter).map_err(locate)?;
            timestamps.convert_to_ms(number, UnitHint::Usually(TimeUnit::Seconds))
        };
        // Dates count from the first row and numbers from their own zero, so the two cannot share a column.
        if is_date != *starts_with_date.get_or_insert(is_date) {
            return Err(locate(RowError::new("this column of times mixes dates and numbers", dates::DATE_FIX)));
        }
        row.timestamp = Some(milliseconds);
        visit(row)
    })?;
    Ok(())
}

fn unused_column_names(
    header: &CsvHeader,
    columns: TraceColumns,
    image_column: Option<usize>,
    filter: &RowFilter,
) -> Arc<[String]> {
    let mut unused = Vec::new();
    for (index, name) in header.names.iter().enumerate() {
        let is_used = [columns.time, columns.input_length, columns.output_length].contains(&index)
            || image_column == Some(index)
            || filter.uses(name);
        if !is_used && !name.is_empty() {
            unused.push(name.clone());
        }
    }
    unused.into()
}

/// One record of a trace, with its cells trimmed.
struct TraceRecord<'a> {
    header: &'a CsvHeader,
    cells: &'a [&'a str],
    position: RowPosition,
}

impl TraceRecord<'_> {
    /// Returns a cell, which is empty if the record is too short to have it.
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).copied().unwrap_or("")
    }

    /// Whether the record holds a request, and is not blank, a note or a repeat of the header.
    fn is_request(&self, columns: TraceColumns) -> bool {
        let input_column_name = &self.header.normalized_names[columns.input_length];
        let is_header = normalized_chars(self.cell(columns.input_length)).eq(input_column_name.chars());
        // A spreadsheet's `#N/A` starts like a note too, but its row has counts.
        let has_count = self.cell(columns.output_length).starts_with(|c: char| c.is_ascii_digit());
        let is_only_a_note = is_note(self.cell(0)) && !has_count;
        let is_blank = self.cells.iter().all(|cell| cell.is_empty());
        !(is_header || is_only_a_note || is_blank)
    }

    fn matches(&self, filter: &RowFilter) -> bool {
        filter.0.iter().all(|(name, wanted)| {
            self.header.column(&normalize_name(name)).is_some_and(|column| wanted.matches(self.cell(column)))
        })
    }

    /// Reads everything of the record's row but its timestamp and its ignored fields.
    fn to_row(&self, columns: TraceColumns, image_column: Option<usize>) -> Result<Row, RowError> {
        let last_column = columns.time.max(columns.input_length).max(columns.output_length);
        self.header.check_cell_count(self.cells, last_column + 1)?;

        let tokens = self.count("the input length", columns.input_length)?;
        let mut row = Row::new(self.position, columns.format, RowBody::Length { tokens, block_ids: Vec::new() });
        row.output_length = Some(self.count("the output length", columns.output_length)?);
        if let Some(column) = image_column
            && !self.cell(column).is_empty()
            && self.count("the number of images", column)? > 0
        {
            row.error_if_selected = Some(Box::new(RowError::had_images(&self.header.names[column])));
        }
        Ok(row)
    }

    /// Reads a cell as a count. An error calls the cell by this `name`.
    fn count(&self, name: &str, column: usize) -> Result<u32, RowError> {
        let cell = self.cell(column);
        let number = numbers::parse_count(cell, self.header.delimiter)?;
        token_count(name, &format_args!("`{cell}`"), number)
    }
}

/// Passes each record that holds a request and matches the filter to `visit`. Returns how many did not match.
fn for_each_record(
    file: &DataFile,
    mut records: CsvRecords,
    columns: TraceColumns,
    filter: &RowFilter,
    mut visit: impl FnMut(&TraceRecord) -> Result<()>,
) -> Result<u64> {
    let mut filtered_rows = 0;
    let mut bytes = ByteRecord::new();
    let mut number = 0;
    while let Some(line) = records.read_next(&mut bytes)? {
        let header = &records.header;
        // No text of a trace is sent, so a note in another encoding does no harm.
        let texts: Vec<Cow<str>> = bytes.iter().map(String::from_utf8_lossy).collect();
        let is_multiline = bytes.as_slice().contains(&b'\n');
        if is_multiline && texts.iter().any(|text| has_swallowed_rows(text, header.delimiter)) {
            return Err(unclosed_quote_error().at(file, line));
        }

        let cells: Vec<&str> = texts.iter().map(|text| trim_cell(text)).collect();
        let record = TraceRecord { header, cells: &cells, position: RowPosition { number, line } };
        if !record.is_request(columns) {
            continue;
        }
        if record.matches(filter) {
            visit(&record)?;
        } else {
            filtered_rows += 1;
        }
        // A row keeps its number whatever the filter is, so the rows that it leaves out are counted too.
        number += 1;
    }
    Ok(filtered_rows)
}

/// Whether a cell holds further rows of three or more cells, because its quote was left open until a later one closed it.
fn has_swallowed_rows(cell: &str, delimiter: u8) -> bool {
    cell.lines().skip(1).any(|line| line.matches(char::from(delimiter)).count() >= 2)
}

/// Converts a trace's column of dates to times since its first row.
struct DateColumn<'a> {
    file: &'a DataFile,
    columns: TraceColumns,
    filter: &'a RowFilter,
    /// The order of day, month and year. Finding it takes another pass over the file, which is made only when a date is
    /// not in ISO 8601.
    order: Option<DateOrder>,
    first_time: Option<UnixNanoseconds>,
}

impl DateColumn<'_> {
    /// Returns the milliseconds from the column's first date to this one. They are negative if this one is earlier.
    fn elapsed_ms(&mut self, text: &str, line: u32) -> Result<f64> {
        let time = match dates::parse_iso(text) {
            Some(time) => time,
            None => dates::parse(text, self.order()?).map_err(|_| dates::not_a_date_error(text).at(self.file, line))?,
        };
        let first_time = *self.first_time.get_or_insert(time);
        Ok((time - first_time) as f64 / 1e6)
    }

    /// Returns the order of day, month and year in the column, and reads the whole column the first time.
    fn order(&mut self) -> Result<DateOrder> {
        if let Some(order) = self.order {
            return Ok(order);
        }

        let file = self.file;
        let mut detector = DateOrderDetector::new();
        for_each_record(file, CsvRecords::open(file)?, self.columns, self.filter, |record| {
            let line = record.position.line;
            detector.add(record.cell(self.columns.time), line).map_err(|error| error.at(file, line))
        })?;
        let order = detector.finish().map_err(|error| error.in_file(file))?;
        self.order = Some(order);
        Ok(order)
    }
}
