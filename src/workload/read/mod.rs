//! Reads any supported file as rows. The container and each row's format are found from the content.

mod csv;
mod csv_numbers;
mod csv_rows;
mod dates;
mod fields;
mod json;
mod messages;
mod parquet;
mod request_fields;
mod sessions;
#[cfg(test)]
mod tests;
mod timestamps;

use std::{
    collections::BTreeMap,
    io::{BufRead, Read},
    sync::Arc,
};

use serde_json::{Map, Value};

use crate::{
    assets::DataFile,
    error::{Error, Result},
    request::{Message, Prompt},
    spec::{DatasetFormat, TimeUnit},
    text::{file, name_of},
};

/// How much of a file decides whether it is JSON.
const SNIFF_BYTES: u64 = 1 << 16;
/// The most tokens that a row may ask for.
const MAX_LENGTH: f64 = 16_777_216.0;

#[derive(Debug, PartialEq)]
pub(super) struct Row {
    /// From 0, among the file's rows. Unlike its line, it is the same however the file was saved.
    pub number: u64,
    pub line: u32,
    pub format: DatasetFormat,
    pub body: Body,
    pub name: Option<String>,
    pub output_length: Option<u32>,
    /// In milliseconds.
    pub timestamp: Option<f64>,
    /// Whether nothing but the format's default says that the timestamp was in milliseconds.
    pub is_unit_assumed: bool,
    pub extra: Option<Box<Map<String, Value>>>,
    /// Whether the row is a request as an application sent it, whose output ends where the model ends it.
    pub is_logged_request: bool,
    /// The names of the fields that were not used.
    pub ignored: Arc<[String]>,
    /// Why the row cannot be sent. That is an error only if the row is chosen.
    pub obstacle: Option<Box<RowError>>,
}

impl Row {
    fn new(number: u64, line: u32, format: DatasetFormat, body: Body) -> Self {
        Self {
            number,
            line,
            format,
            body,
            name: None,
            output_length: None,
            timestamp: None,
            is_unit_assumed: false,
            extra: None,
            is_logged_request: false,
            ignored: Arc::default(),
            obstacle: None,
        }
    }
}

/// What the spec says about how a file is read.
#[derive(Clone, Default)]
pub(super) struct Options {
    /// The format that the file must have.
    pub format: Option<DatasetFormat>,
    pub filter: Filter,
    pub timestamp_unit: Option<TimeUnit>,
    /// Whether the rows are sent at their own times.
    pub plays_times: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Body {
    /// Turns, of which the last assistant's is an answer to hold out.
    Conversation(Vec<Message>),
    /// A request's own prompt.
    Prompt(Prompt),
    /// A trace gives only a length, and perhaps names for its blocks of tokens.
    Length { tokens: u32, blocks: Vec<u64> },
}

/// Field names and the values that they must have.
pub(super) type Filter = BTreeMap<String, String>;

/// Gets each row in turn.
pub(super) type Visitor<'a> = dyn FnMut(Row) -> Result<()> + 'a;

/// Reads the rows that pass the filter.
pub(super) fn rows(file: &DataFile, options: &Options, visit: &mut Visitor) -> Result<()> {
    let format = options.format;
    let unreadable = |error| Error::reading(&file.path, &error);
    let mut raw = file.open()?;
    let start = raw.fill_buf().map_err(unreadable)?;
    let is_parquet = start.starts_with(b"PAR1");
    if [&b"\x1f\x8b"[..], b"PK\x03\x04", b"\x28\xb5\x2f\xfd"].iter().any(|magic| start.starts_with(magic)) {
        return Err(Error::input(format!("{} is compressed, or a spreadsheet", file.path.display()))
            .fix("unpack it, or save it as CSV"));
    }
    let mut checked = |row: Row| match format
        .filter(|&listed| listed != row.format && !(is_parquet && listed == DatasetFormat::Parquet))
    {
        Some(listed) => Err(RowError::new(
            format!("this row is `{}`, but the catalog says `{}`", name_of(row.format), name_of(listed)),
            "correct the catalog's `format`",
        )
        .at(file, row.line)),
        None => visit(row),
    };
    let filter = options.filter.iter().map(|(name, value)| (plain(name), value.clone())).collect();
    let mut interpreter = fields::Interpreter::new(Options { filter, ..options.clone() });
    if is_parquet {
        parquet::read(file, &mut interpreter, &mut checked)?;
    } else {
        let mut text = file::decoding(raw, &file.path)?;
        let mut start = Vec::new();
        text.by_ref().take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        match json::starts_here(&start) {
            true => json::read(&mut start.chain(text), file, &mut interpreter, &mut checked)?,
            false => csv_rows::read(file, &mut interpreter, &mut checked)?,
        }
    }
    if options.plays_times { interpreter.clock.check(&file.path) } else { Ok(()) }
}

/// What is wrong with a row, before it is known where the row is.
#[derive(Debug, PartialEq)]
pub(super) struct RowError {
    cause: String,
    fix: &'static str,
}

impl RowError {
    pub fn new(cause: impl Into<String>, fix: &'static str) -> Self {
        Self { cause: cause.into(), fix }
    }

    pub fn at(self, file: &DataFile, line: u32) -> Error {
        self.in_file(&file.path.display().to_string(), line)
    }

    pub fn in_file(&self, name: &str, line: u32) -> Error {
        Error::input(format!("{name}:{line}: {}", self.cause)).fix(self.fix)
    }

    /// The fault of a trace's row that had images.
    fn images(field: &str) -> Self {
        Self::new(
            format!("this row's `{field}` says that it had images, which a trace cannot send"),
            "keep only the rows without images, or remove the column to send them as text",
        )
    }
}

/// A field's name without its case, spaces and punctuation.
fn plain(name: &str) -> String {
    plain_letters(name).collect()
}

fn plain_letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// A count of tokens, which may have been written as `8.0`.
fn length(name: &str, written: &dyn std::fmt::Display, value: Option<f64>) -> Result<u32, RowError> {
    match value {
        Some(value) if value.fract() == 0.0 && (0.0..=MAX_LENGTH).contains(&value) => Ok(value as u32),
        _ => Err(RowError::new(
            format!("{name} is {}, which is not a count of tokens", crate::text::excerpt(&written.to_string(), 40)),
            "write a whole number from 0 to 16777216",
        )),
    }
}
