//! Finds a CSV file's header below any titles and notes, and from it the delimiter and the kind of table.

use std::{cmp::Reverse, io::Read};

use csv::ReaderBuilder;

use crate::{
    spec::DatasetFormat,
    workload::read::{cells, fields::normalize_name, row_error::RowError},
};

/// How far down a file its header may be.
const MAX_HEADER_LINES: usize = 50;
/// The delimiters that are tried, in this order.
const DELIMITERS: &[u8] = b",;\t|";
/// The normalized names of each trace format's columns of time, input length and output length.
const TRACE_COLUMN_NAMES: [(DatasetFormat, [&str; 3]); 2] = [
    (DatasetFormat::Azure, ["timestamp", "contexttokens", "generatedtokens"]),
    (DatasetFormat::Burstgpt, ["timestamp", "requesttokens", "responsetokens"]),
];
/// The normalized names of the columns that make a table one of prompts.
const PROMPT_COLUMN_NAMES: [&str; 4] = ["prompt", "text", "textinput", "question"];

/// Returns a reader that treats the header as a record, and allows records of any length.
pub(super) fn csv_reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text)
}

/// Removes the padding of a cell, and any quotes that the padding hid from the CSV reader.
pub(super) fn trim_cell(cell: &str) -> &str {
    cell.trim().trim_matches('"').trim()
}

/// Whether a text starts like a comment, or like the fence of a Markdown block that the table was pasted from.
pub(super) fn is_note(text: &str) -> bool {
    text.starts_with(['#', '`'])
}

/// The header of a CSV file.
pub(super) struct CsvHeader {
    /// The number of lines above the header.
    pub lines_above: usize,
    pub delimiter: u8,
    /// Whether a space follows each delimiter, so that the spaces around a cell are not part of it.
    pub is_padded: bool,
    /// The names of the columns, as the file writes them.
    pub names: Vec<String>,
    /// The names of the columns, without case or punctuation.
    pub normalized_names: Vec<String>,
    /// The columns of a trace. This is `None` in a table of prompts.
    pub trace_columns: Option<TraceColumns>,
}

/// A trace's format, and the indices of the columns that it needs.
#[derive(Clone, Copy)]
pub(super) struct TraceColumns {
    pub format: DatasetFormat,
    pub time: usize,
    pub input_length: usize,
    pub output_length: usize,
}

impl CsvHeader {
    /// Finds the header in the `start` of a file. A trace's header is preferred to that of a table of prompts.
    pub fn find(start: &str) -> Result<Self, RowError> {
        let trace_header = Self::candidates(start).find(|(_, header)| header.trace_columns.is_some());
        if let Some((_, header)) = trace_header {
            return Ok(header);
        }
        let prompt_header = Self::candidates(start).find(|(line, header)| header.has_prompt_column() && !is_note(line));
        // A word such as `text` may also be a cell of a row, so only notes and titles may be above such a header.
        if let Some((_, header)) = prompt_header
            && start.lines().take(header.lines_above).all(|line| header.is_title(line))
        {
            return Ok(header);
        }
        Err(RowError::new(
            "the format of this file is not known",
            "use JSON Lines, a JSON array, Parquet, or CSV with a `prompt` column, or with one column each of TIMESTAMP, ContextTokens, GeneratedTokens or of Timestamp, Request tokens, Response tokens",
        ))
    }

    /// Finds the header of a log: the first line that has the most of the `wanted` columns. If no line has any, it is
    /// the first line with several cells.
    pub fn find_in_log(start: &str, wanted: &[&str]) -> Result<Self, RowError> {
        let rank = |header: &Self| {
            let has_column = |name: &&&str| header.names.iter().any(|key| cells::refers_to(name, key));
            let filled_count = header.names.iter().filter(|name| !name.is_empty()).count();
            (wanted.iter().filter(has_column).count(), filled_count > 1, Reverse(header.lines_above), filled_count)
        };
        let lines = Self::candidates(start).filter(|(line, _)| !is_note(line) && !line.starts_with("sep="));
        // Among equals the first delimiter wins.
        let best = lines.map(|(_, header)| header).min_by_key(|header| Reverse(rank(header)));
        best.ok_or_else(|| RowError::new("this file has no header", "put the names of the columns above the rows"))
    }

    /// Yields each of the first lines, read as a header with each of the delimiters.
    fn candidates(start: &str) -> impl Iterator<Item = (&str, Self)> {
        start.lines().take(MAX_HEADER_LINES).enumerate().flat_map(|(lines_above, line)| {
            DELIMITERS.iter().filter_map(move |&delimiter| Some((line, Self::parse(line, lines_above, delimiter)?)))
        })
    }

    fn parse(line: &str, lines_above: usize, delimiter: u8) -> Option<Self> {
        let record = csv_reader(line.as_bytes(), delimiter).records().next()?.ok()?;
        let names = record.iter().map(|name| trim_cell(name).into()).collect();
        let normalized_names = record.iter().map(normalize_name).collect();
        let is_padded = record.len() > 1 && record.iter().skip(1).all(|name| name.starts_with(' '));
        let mut header = Self { lines_above, delimiter, is_padded, names, normalized_names, trace_columns: None };
        header.trace_columns = header.find_trace_columns();
        Some(header)
    }

    fn find_trace_columns(&self) -> Option<TraceColumns> {
        TRACE_COLUMN_NAMES.into_iter().find_map(|(format, [time, input_length, output_length])| {
            Some(TraceColumns {
                format,
                time: self.unique_column(time)?,
                input_length: self.unique_column(input_length)?,
                output_length: self.unique_column(output_length)?,
            })
        })
    }

    fn has_prompt_column(&self) -> bool {
        PROMPT_COLUMN_NAMES.into_iter().any(|name| self.unique_column(name).is_some())
    }

    /// Returns the index of the first column that has this normalized name.
    pub fn column(&self, normalized_name: &str) -> Option<usize> {
        self.normalized_names.iter().position(|name| name == normalized_name)
    }

    /// Returns the index of the column that has this normalized name, if there is exactly one.
    fn unique_column(&self, normalized_name: &str) -> Option<usize> {
        let index = self.column(normalized_name)?;
        let is_repeated = self.normalized_names[index + 1..].iter().any(|name| name == normalized_name);
        if is_repeated { None } else { Some(index) }
    }

    /// Returns the number of columns, up to the last one that has a name.
    pub fn column_count(&self) -> usize {
        self.normalized_names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether a line is a note, is Excel's `sep=` line, or has too few cells to be a row of this table.
    fn is_title(&self, line: &str) -> bool {
        let filled_cells = line.split(char::from(self.delimiter)).filter(|cell| !cell.trim().is_empty()).count();
        is_note(line) || line.starts_with("sep=") || filled_cells < self.column_count().min(2)
    }

    /// Checks that a row has at least `min_cells`, and nothing beyond the header's columns.
    pub fn check_cell_count(&self, cells: &[&str], min_cells: usize) -> Result<(), RowError> {
        let column_count = self.column_count();
        let has_extra_cells = cells.iter().skip(column_count).any(|cell| !cell.trim().is_empty());
        if cells.len() < min_cells || has_extra_cells {
            return Err(RowError::new(
                format!("this row has {} cells, and the header has {column_count}", cells.len()),
                "give it one cell for each column, and quote any that holds the separator",
            ));
        }
        Ok(())
    }
}
