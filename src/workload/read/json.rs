//! Streams the rows of a JSON Lines file or of a JSON array, holding one row at a time.
//!
//! A row may also be a bare list of messages, either as an item of an array or as a top-level array of its own.

use std::{io::BufRead, mem};

use serde_json::Value;

use super::{
    body::PROMPT_FIELDS,
    fields::JsonObject,
    file_object::{FileObject, ObjectVisitor},
    interpreter::{RowInterpreter, RowOrigin},
    json_scanner::{JSON_FIX, MAX_ROW_VALUES, RowScanner, ScanStop, starts_comment},
    row::{RowPosition, RowVisitor},
    row_error::{LocatedRowError, RowError},
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
};

/// The limit on a top-level list of messages. A message is three values: itself, its role and its content.
const MAX_MESSAGES: usize = MAX_ROW_VALUES / 3;

/// Whether the `start` of a file is JSON, judging by its first line that is not blank or a comment.
pub(super) fn looks_like_json(start: &[u8]) -> bool {
    let mut lines = start.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let Some(line) = lines.find(|line| line.first().is_some_and(|&byte| !starts_comment(byte))) else { return true };
    match line {
        [b'{', ..] => true,
        // A CSV file's title may start with a bracket too.
        [b'[', rest @ ..] => matches!(rest.trim_ascii(), [] | [b'{' | b'[' | b']', ..]),
        _ => false,
    }
}

pub(super) fn read(
    text: &mut dyn BufRead,
    file: &DataFile,
    interpreter: &mut RowInterpreter,
    visit: &mut RowVisitor,
) -> Result<()> {
    let mut reader = JsonRowReader { text, file, scanner: RowScanner::default(), messages: Vec::new() };
    let mut number = 0;
    while let Some(JsonRow { object, line, origin }) = reader.next_row()? {
        let row = interpreter.interpret(object, RowPosition { number, line }, origin);
        if let Some(row) = row.map_err(|error| error.at(file, line))? {
            visit(row)?;
        }
        number += 1;
    }
    Ok(())
}

/// Passes each row to `visit` as it is written.
pub(super) fn read_objects(text: &mut dyn BufRead, file: &DataFile, visit: &mut ObjectVisitor) -> Result<()> {
    let mut reader = JsonRowReader { text, file, scanner: RowScanner::default(), messages: Vec::new() };
    for number in 0.. {
        let Some(JsonRow { object, line, .. }) = reader.next_row()? else { break };
        if visit(FileObject::new(object, RowPosition { number, line }))?.is_break() {
            break;
        }
    }
    Ok(())
}

/// A row that is parsed, but not yet interpreted.
struct JsonRow {
    object: JsonObject,
    line: u32,
    origin: RowOrigin,
}

impl JsonRow {
    /// Makes a row of a bare list of messages.
    fn from_messages(messages: Value, line: u32) -> Self {
        Self { object: JsonObject::from_iter([("messages".into(), messages)]), line, origin: RowOrigin::Other }
    }
}

/// Parses the rows that the scanner finds in a file's text.
struct JsonRowReader<'a> {
    text: &'a mut dyn BufRead,
    file: &'a DataFile,
    scanner: RowScanner,
    /// The items of the open top-level array that are messages. They become one row when the array ends.
    messages: Vec<Value>,
}

impl JsonRowReader<'_> {
    /// Returns the next row, or `None` at the end of the file.
    fn next_row(&mut self) -> Result<Option<JsonRow>> {
        let file = self.file;
        let in_file = |error: LocatedRowError| error.in_file(file);
        loop {
            let bytes = self.text.fill_buf().map_err(|error| Error::reading(&file.path, &error))?;
            if bytes.is_empty() {
                self.scanner.finish().map_err(in_file)?;
                return Ok(None);
            }
            let (length, stop) = self.scanner.scan(bytes).map_err(in_file)?;
            self.text.consume(length);

            match stop {
                ScanStop::RowEnd => {
                    if let Some(row) = self.parse_scanned_row().map_err(in_file)? {
                        return Ok(Some(row));
                    }
                }
                ScanStop::ArrayEnd { start_line } if !self.messages.is_empty() => {
                    return Ok(Some(JsonRow::from_messages(mem::take(&mut self.messages).into(), start_line)));
                }
                ScanStop::ArrayEnd { .. } | ScanStop::NeedsInput => {}
            }
        }
    }

    /// Parses the row that the scanner has just found. Returns `None` if it is a message, which is kept for later.
    fn parse_scanned_row(&mut self) -> Result<Option<JsonRow>, LocatedRowError> {
        let text = self.scanner.row();
        let line = self.scanner.row_line();
        let object = match parse(text, line)? {
            Value::Object(object) => object,
            list => return Ok(Some(JsonRow::from_messages(list, line))),
        };

        if self.scanner.is_in_array() && is_message(&object) {
            self.messages.push(object.into());
            if self.messages.len() > MAX_MESSAGES {
                return Err(self.scanner.too_many_values_error());
            }
            return Ok(None);
        }
        let origin = if is_frozen_entry(text) { RowOrigin::Frozen } else { RowOrigin::Other };
        Ok(Some(JsonRow { object, line, origin }))
    }
}

/// Whether a row starts as inferlab writes an entry: with its name and then its output length, and without spaces.
fn is_frozen_entry(text: &[u8]) -> bool {
    let Some(from_name) = text.strip_prefix(br#"{"session_id":""#) else { return false };
    let Some(name_end) = memchr::memchr(b'"', from_name) else { return false };
    from_name[name_end..].starts_with(br#"","output_length":"#)
}

/// Whether an item of an array is one message of a conversation, and not a row of its own.
fn is_message(item: &JsonObject) -> bool {
    let has_content = item.contains_key("content") || item.contains_key("tool_calls");
    let has_prompt = PROMPT_FIELDS.iter().any(|(name, _)| item.contains_key(*name));
    item.contains_key("role") && has_content && !has_prompt
}

/// Parses the text of a row that starts on `first_line`. A lone surrogate escape becomes U+FFFD.
fn parse(text: &[u8], first_line: u32) -> Result<Value, LocatedRowError> {
    if let Err(error) = std::str::from_utf8(text) {
        let lines_before = memchr::memchr_iter(b'\n', &text[..error.valid_up_to()]).count();
        let line = first_line.saturating_add(lines_before as u32);
        return Err(RowError::new("this is not UTF-8 text", "save the file as UTF-8").on_line(line));
    }
    crate::wire::parse_leniently(text).map_err(|error| {
        // serde_json's message ends with a line number that counts from the start of the row.
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        let line = first_line.saturating_add(error.line().saturating_sub(1) as u32);
        RowError::new(format!("this is not valid JSON: {problem}, at column {}", error.column()), JSON_FIX)
            .on_line(line)
    })
}
