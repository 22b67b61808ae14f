//! Finds where each row of a JSON file starts and ends, and on which line. serde_json then parses the rows.
//!
//! serde_json can stream an array by itself only from an `io::Read`, which it reads a byte at a time. On the 670 MB file
//! of `benches/population.rs`, that takes about 3.5 times the CPU time of this scanner and the parsing together.
//!
//! Its `StreamDeserializer` over a buffer is as fast as this, but does not step into an array. It also has no limits on
//! a row's values and depth, which this scanner checks before a row is parsed and takes memory.

use super::row_error::{LocatedRowError, RowError};

/// The limit on one row, and on the text between two rows. It has room for the longest prompt that can be frozen.
const MAX_ROW_BYTES: usize = 128 << 20;
/// The limit on the values in one row. A parsed value takes some forty times the memory of its text.
pub(super) const MAX_ROW_VALUES: usize = 1_000_000;
const MAX_DEPTH: usize = 100;
/// DOS marked the end of a file with this byte.
const END_MARK: u8 = 0x1a;
/// The bytes of a byte order mark, which stands between two rows where files were concatenated.
const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];

/// The fix for a file that is not JSON rows.
pub(super) const JSON_FIX: &str = "write one JSON object a line, or one JSON array of objects";

/// Whether a byte between rows starts a comment, or the fence of a Markdown block that the rows were pasted from.
pub(super) fn starts_comment(byte: u8) -> bool {
    matches!(byte, b'#' | b'/' | b'`')
}

/// What the scanner stopped at.
pub(super) enum ScanStop {
    /// A row has ended, and `RowScanner::row` has its text.
    RowEnd,
    /// A top-level array has ended.
    ArrayEnd { start_line: u32 },
    /// The bytes are used up.
    NeedsInput,
}

/// What kind of text the next byte is in.
#[derive(Clone, Copy, Default)]
enum ScanMode {
    /// Anything outside strings and comments.
    #[default]
    Structure,
    String,
    /// The byte after a backslash in a string.
    Escape,
    Comment,
}

/// Splits JSON Lines, or JSON arrays, into rows. A row is an object, or a list within a top-level array.
#[derive(Default)]
pub(super) struct RowScanner {
    mode: ScanMode,
    line_breaks: u32,
    /// Whether the last byte was a carriage return, so that a line feed now belongs to the same line break.
    after_cr: bool,
    /// The line on which the top-level array started, while one is open.
    open_array_line: Option<u32>,
    /// The text of the current row so far.
    row: Vec<u8>,
    /// The line on which the current row started.
    row_line: u32,
    /// The brackets that are open within the current row. This is 0 between rows.
    depth: usize,
    /// The commas and opening brackets of the current row, of which there is one for each value.
    value_count: usize,
    /// About how many bytes have passed since the last row, while no other has started.
    bytes_between_rows: usize,
}

impl RowScanner {
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    pub fn row_line(&self) -> u32 {
        self.row_line
    }

    pub fn is_in_array(&self) -> bool {
        self.open_array_line.is_some()
    }

    fn current_line(&self) -> u32 {
        self.line_breaks.saturating_add(1)
    }

    /// Scans `bytes` up to the end of a row or of a top-level array. Returns how many it took, and why it stopped.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<(usize, ScanStop), LocatedRowError> {
        // A row that began in earlier bytes goes on from the first of these.
        let mut row_start = 0;
        let mut next = 0;
        loop {
            next += self.skippable_length(&bytes[next..]);
            let Some(&byte) = bytes.get(next) else { break };
            next += 1;
            let line = self.current_line();
            self.count_line_break(byte);

            match self.mode {
                ScanMode::String | ScanMode::Escape => self.scan_in_string(byte, line)?,
                // All but the line break that ends the comment was skipped.
                ScanMode::Comment => self.mode = ScanMode::Structure,
                ScanMode::Structure if self.depth > 0 => {
                    self.scan_in_row(byte)?;
                    if self.depth == 0 {
                        self.row.extend(&bytes[row_start..next]);
                        return Ok((next, ScanStop::RowEnd));
                    }
                }
                ScanMode::Structure => {
                    if byte == b']'
                        && let Some(start_line) = self.open_array_line.take()
                    {
                        return Ok((next, ScanStop::ArrayEnd { start_line }));
                    }
                    self.scan_between_rows(byte, line)?;
                    // The last byte that passes here is the one that opens a row.
                    row_start = next - 1;
                }
            }
        }

        if self.depth > 0 {
            self.row.extend(&bytes[row_start..]);
        } else {
            self.bytes_between_rows += bytes.len();
        }
        self.check_byte_limits()?;
        Ok((bytes.len(), ScanStop::NeedsInput))
    }

    /// Checks that nothing is left open at the end of the file.
    pub fn finish(&self) -> Result<(), LocatedRowError> {
        let fix = "close it; if the file was cut short, fetch it again";
        if self.depth > 0 {
            return Err(RowError::new("the row that starts here never ends", fix).on_line(self.row_line));
        }
        if self.is_in_array() {
            return Err(RowError::new("the array never ends", fix).on_line(self.current_line()));
        }
        Ok(())
    }

    /// Returns how many leading bytes cannot end the current string or comment. Most of a file is skipped this way.
    fn skippable_length(&self, bytes: &[u8]) -> usize {
        match self.mode {
            ScanMode::String => memchr::memchr3(b'"', b'\\', b'\n', bytes).unwrap_or(bytes.len()),
            ScanMode::Comment => memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len()),
            ScanMode::Structure | ScanMode::Escape => 0,
        }
    }

    fn count_line_break(&mut self, byte: u8) {
        if byte == b'\r' || (byte == b'\n' && !self.after_cr) {
            self.line_breaks = self.line_breaks.saturating_add(1);
        }
        self.after_cr = byte == b'\r';
    }

    fn scan_in_string(&mut self, byte: u8, line: u32) -> Result<(), LocatedRowError> {
        self.mode = match (self.mode, byte) {
            (_, b'\n') => {
                let fix = "close it, and write a line break inside a text as \\n";
                return Err(RowError::new("a text has no closing quote on its line", fix).on_line(line));
            }
            (ScanMode::String, b'\\') => ScanMode::Escape,
            (ScanMode::String, b'"') => ScanMode::Structure,
            _ => ScanMode::String,
        };
        Ok(())
    }

    fn scan_in_row(&mut self, byte: u8) -> Result<(), LocatedRowError> {
        match byte {
            b'"' => self.mode = ScanMode::String,
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth > MAX_DEPTH {
                    return Err(self.row_limit_error(&format!("is nested more than {MAX_DEPTH} levels deep")));
                }
                self.count_value()?;
            }
            b',' => self.count_value()?,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        Ok(())
    }

    fn scan_between_rows(&mut self, byte: u8, line: u32) -> Result<(), LocatedRowError> {
        match byte {
            b'[' if !self.is_in_array() => self.open_array_line = Some(line),
            b'{' | b'[' => self.start_row(line),
            b',' | END_MARK => {}
            _ if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(&byte) => {}
            _ if starts_comment(byte) => self.mode = ScanMode::Comment,
            _ => return Err(RowError::new("this is not a JSON object", JSON_FIX).on_line(line)),
        }
        Ok(())
    }

    fn start_row(&mut self, line: u32) {
        self.row.clear();
        self.row_line = line;
        self.depth = 1;
        self.value_count = 1;
        self.bytes_between_rows = 0;
    }

    fn count_value(&mut self) -> Result<(), LocatedRowError> {
        self.value_count += 1;
        if self.value_count > MAX_ROW_VALUES {
            return Err(self.too_many_values_error());
        }
        Ok(())
    }

    fn check_byte_limits(&self) -> Result<(), LocatedRowError> {
        let limit_mib = MAX_ROW_BYTES >> 20;
        if self.depth > 0 && self.row.len() > MAX_ROW_BYTES {
            return Err(self.row_limit_error(&format!("does not end within {limit_mib} MiB")));
        }
        if self.bytes_between_rows > MAX_ROW_BYTES {
            let cause = format!("there is no row in the {limit_mib} MiB up to here");
            return Err(RowError::new(cause, JSON_FIX).on_line(self.current_line()));
        }
        Ok(())
    }

    pub fn too_many_values_error(&self) -> LocatedRowError {
        self.row_limit_error(&format!("has more than {MAX_ROW_VALUES} values"))
    }

    fn row_limit_error(&self, problem: &str) -> LocatedRowError {
        let fix = "make the row smaller, or close it; each row is a JSON object of its own";
        RowError::new(format!("the row that starts here {problem}"), fix).on_line(self.row_line)
    }
}
