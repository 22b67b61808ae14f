//! Streams the objects of JSON Lines or of one JSON array, holding one at a time.

use std::io::BufRead;

use serde_json::{Map, Value};

use super::{
    RowError, Visitor,
    fields::{Interpreter, PROMPT_FIELDS},
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
};

/// It holds the longest prompt that can be frozen.
const MAX_ROW_BYTES: usize = 128 << 20;
/// A parsed value takes some forty times the room of its text.
const MOST_VALUES: usize = 1_000_000;
const DEEPEST: usize = 100;
const REPAIR: &str = "write one JSON object a line, or one JSON array of objects";

pub(super) fn starts_here(start: &[u8]) -> bool {
    let mut lines = start
        .split(|byte| b"\r\n".contains(byte))
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty() && !is_comment(line[0]));
    lines.next().is_none_or(|line| {
        line[0] == b'{' || line[0] == b'[' && line[1..].trim_ascii().first().is_none_or(|next| b"{[]".contains(next))
    })
}

/// A note, or the fence of a Markdown block that the rows were pasted from.
fn is_comment(first: u8) -> bool {
    matches!(first, b'#' | b'/' | b'`')
}

/// Finds where each top-level object starts and ends. serde does the parsing, but it cannot say on
/// which line a value began, nor go on from the middle of an array.
#[derive(Default)]
struct Splitter {
    /// Line breaks so far.
    breaks: u32,
    after_cr: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
    in_comment: bool,
    in_array: bool,
    array_line: u32,
    row: Vec<u8>,
    row_line: u32,
    /// The row's commas and opening brackets, of which there is one for each value.
    values: usize,
    /// The bytes since the last row, if no other has started.
    gap: usize,
}

impl Splitter {
    /// Takes bytes up to the end of a row or of a top-level array. Returns how many, and whether one has ended.
    fn feed(&mut self, bytes: &[u8]) -> Result<(usize, bool), (u32, RowError)> {
        let (mut at, mut from) = (0, 0);
        while at < bytes.len() {
            if self.in_string && !self.escaped {
                at += memchr::memchr3(b'"', b'\\', b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
            } else if self.in_comment {
                at += memchr::memchr2(b'\r', b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
            }
            let Some(&byte) = bytes.get(at) else { break };
            at += 1;
            let (line, is_break) = (self.breaks.saturating_add(1), matches!(byte, b'\n' | b'\r'));
            self.breaks = self.breaks.saturating_add((is_break && !(self.after_cr && byte == b'\n')).into());
            self.after_cr = byte == b'\r';
            match byte {
                _ if self.in_comment => self.in_comment = !is_break,
                b'\n' if self.in_string => {
                    return Err((
                        line,
                        RowError::new(
                            "a text has no closing quote on its line",
                            "close it, and write a line break inside a text as \\n",
                        ),
                    ));
                }
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                b'{' | b'[' if self.depth == 0 && (byte == b'{' || self.in_array) => {
                    (self.depth, self.values, self.gap, self.row_line, from) = (1, 1, 0, line, at - 1);
                }
                b'{' | b'[' if self.depth > 0 => (self.depth, self.values) = (self.depth + 1, self.values + 1),
                b',' if self.depth > 0 => self.values += 1,
                b'}' | b']' if self.depth > 0 => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        self.row.extend(&bytes[from..at]);
                        return Ok((at, true));
                    }
                }
                _ if self.depth > 0 || byte.is_ascii_whitespace() => {}
                // Between rows: commas, a DOS end-of-file mark, or the byte order mark of an appended file.
                b',' | 0x1a | 0xef | 0xbb | 0xbf => {}
                b'[' => (self.in_array, self.array_line) = (true, line),
                b']' if self.in_array => {
                    self.in_array = false;
                    return Ok((at, true));
                }
                _ if is_comment(byte) => self.in_comment = true,
                _ => return Err((line, RowError::new("this is not a JSON object", REPAIR))),
            }
            if self.depth > DEEPEST {
                return Err(self.past(format!("is nested more than {DEEPEST} levels deep")));
            }
            if self.values > MOST_VALUES {
                return Err(self.past(format!("has more than {MOST_VALUES} values")));
            }
        }
        if self.depth > 0 {
            self.row.extend(&bytes[from..]);
        } else {
            self.gap += bytes.len();
        }
        if self.row.len() > MAX_ROW_BYTES {
            return Err(self.past(format!("does not end within {} MiB", MAX_ROW_BYTES >> 20)));
        }
        if self.gap > MAX_ROW_BYTES {
            let cause = format!("there is no row in the {} MiB up to here", MAX_ROW_BYTES >> 20);
            return Err((self.breaks.saturating_add(1), RowError::new(cause, REPAIR)));
        }
        Ok((bytes.len(), false))
    }

    fn past(&self, limit: String) -> (u32, RowError) {
        let fix = "make the row smaller, or close it; each row is a JSON object of its own";
        (self.row_line, RowError::new(format!("the row that starts here {limit}"), fix))
    }
}

pub(super) fn read(
    text: &mut dyn BufRead,
    file: &DataFile,
    interpreter: &mut Interpreter,
    visit: &mut Visitor,
) -> Result<()> {
    let mut splitter = Splitter::default();
    let mut number = 0;
    // A row may be a bare list of messages, which is gathered here until its array ends.
    let mut messages: Vec<Value> = Vec::new();
    loop {
        let bytes = text.fill_buf().map_err(|error| Error::reading(&file.path, &error))?;
        if bytes.is_empty() {
            let cut = |cause| RowError::new(cause, "close it; if the file was cut short, fetch it again");
            return match splitter {
                Splitter { depth: 1.., row_line, .. } => {
                    Err(cut("the row that starts here never ends").at(file, row_line))
                }
                Splitter { in_array: true, breaks, .. } => {
                    Err(cut("the array never ends").at(file, breaks.saturating_add(1)))
                }
                _ => Ok(()),
            };
        }
        let (taken, is_complete) = splitter.feed(bytes).map_err(|(line, fault)| fault.at(file, line))?;
        text.consume(taken);
        if !is_complete {
            continue;
        }
        let mut line = splitter.row_line;
        let mut object = None;
        let is_own_entry = is_own_entry(&splitter.row);
        if !splitter.row.is_empty() {
            let parsed = parse(&splitter.row).map_err(|(within, fault)| fault.at(file, line.saturating_add(within)))?;
            splitter.row.clear();
            match parsed {
                Value::Object(message) if splitter.in_array && is_message(&message) => messages.push(message.into()),
                Value::Object(fields) => object = Some(fields),
                list => object = Some(Map::from_iter([("messages".into(), list)])),
            }
        } else if !messages.is_empty() {
            line = splitter.array_line;
            object = Some(Map::from_iter([("messages".into(), std::mem::take(&mut messages).into())]));
        }
        if messages.len() > MOST_VALUES / 3 {
            let (line, fault) = splitter.past(format!("has more than {MOST_VALUES} values"));
            return Err(fault.at(file, line));
        }
        if let Some(object) = object {
            let row = interpreter.row(object, number, line, is_own_entry).map_err(|fault| fault.at(file, line))?;
            row.map(&mut *visit).transpose()?;
            number += 1;
        }
    }
}

/// Whether a row starts as inferlab writes an entry: with its name and its output length, and no spaces.
fn is_own_entry(row: &[u8]) -> bool {
    let after_name =
        row.strip_prefix(br#"{"session_id":""#).and_then(|rest| Some(&rest[memchr::memchr(b'"', rest)?..]));
    after_name.is_some_and(|rest| rest.starts_with(br#"","output_length":"#))
}

/// Whether an item of an array is one message of a conversation, and not a row of its own.
fn is_message(item: &Map<String, Value>) -> bool {
    let has_prompt = PROMPT_FIELDS.iter().any(|(name, _)| item.contains_key(*name));
    item.contains_key("role") && (item.contains_key("content") || item.contains_key("tool_calls")) && !has_prompt
}

/// The error has the number of lines from the row's start.
fn parse(bytes: &[u8]) -> Result<Value, (u32, RowError)> {
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let within = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
        (within as u32, RowError::new("this is not UTF-8 text", "save the file as UTF-8"))
    })?;
    crate::wire::parse_leniently(text.as_bytes()).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        (
            error.line().saturating_sub(1) as u32,
            RowError::new(format!("this is not valid JSON: {cause}, at column {}", error.column()), REPAIR),
        )
    })
}
