//! Streams the records of a CSV file, as it was published or as a spreadsheet saved it again.

use std::io::{self, BufRead, Cursor, Read};

use csv::{ByteRecord, ReaderBuilder};

use super::{RowError, plain};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    spec::DatasetFormat,
    text::file,
};

/// The longest record of a trace, and of a file of prompts.
const LONGEST_TRACE_RECORD: usize = 1 << 20;
const LONGEST_PROMPT_RECORD: usize = 128 << 20;
/// How far down a header may be, below titles and notes.
const HEADER_LINES: usize = 50;
const TRACES: [(DatasetFormat, [&str; 3]); 2] = [
    (DatasetFormat::Azure, ["timestamp", "contexttokens", "generatedtokens"]),
    (DatasetFormat::Burstgpt, ["timestamp", "requesttokens", "responsetokens"]),
];
const PROMPT_COLUMNS: [&str; 4] = ["prompt", "text", "textinput", "question"];
/// DOS marked the end of a file with this byte. It is taken out, and then put on a last line of its own: a record that
/// holds it has a quote that was never closed.
const END_MARK: u8 = 0x1a;

pub(super) struct Header {
    pub delimiter: u8,
    /// The names of the columns as they are written, and without case or punctuation.
    pub written: Vec<String>,
    pub names: Vec<String>,
    /// A trace's format, and the columns of its time, input and output. `None` in a file of prompts.
    pub trace: Option<(DatasetFormat, [usize; 3])>,
}

/// Text with line feeds for all its line endings.
struct NormalizedLines<R> {
    text: R,
    after_cr: bool,
    /// The bytes given out since the last whole record, and the most that there may be.
    pending: usize,
    limit: usize,
}

impl<R: Read> Read for NormalizedLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        loop {
            let read = self.text.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                let is_dropped = byte == END_MARK || (byte == b'\n' && self.after_cr);
                self.after_cr = byte == b'\r';
                buffer[kept] = if self.after_cr { b'\n' } else { byte };
                kept += usize::from(!is_dropped);
            }
            if kept > 0 || read == 0 {
                self.pending += kept;
                return Ok(kept);
            }
        }
    }
}

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text)
}

impl Header {
    fn parse(line: &str, is_trace: bool) -> Option<Self> {
        b",;\t|".iter().find_map(|&delimiter| {
            let record = reader(line.as_bytes(), delimiter).records().next()?.ok()?;
            let written: Vec<String> = record.iter().map(|name| trimmed(name).into()).collect();
            let names: Vec<String> = record.iter().map(plain).collect();
            let only = |wanted: &str| {
                names.iter().position(|name| name == wanted).filter(|&at| !names[at + 1..].contains(&names[at]))
            };
            let trace = TRACES
                .into_iter()
                .find_map(|(format, [time, input, output])| Some((format, [only(time)?, only(input)?, only(output)?])));
            let has_prompt =
                PROMPT_COLUMNS.into_iter().any(|name| only(name).is_some()) && !line.starts_with(['#', '`']);
            (if is_trace { trace.is_some() } else { has_prompt }).then_some(Self { delimiter, written, names, trace })
        })
    }

    /// The number of columns, up to the last that has a name.
    pub fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether a line is a note, or has too few cells to be a row of this table.
    fn is_title(&self, line: &str) -> bool {
        let cells = line.split(char::from(self.delimiter)).filter(|cell| !cell.trim().is_empty()).count();
        line.starts_with(['#', '`']) || line.starts_with("sep=") || cells < self.width().min(2)
    }

    /// The header among the first lines of `start`, and how many lines are above it.
    fn find(start: &str, file: &DataFile) -> Result<(usize, Self)> {
        let lines = || start.lines().take(HEADER_LINES).enumerate();
        let trace = lines().find_map(|(above, line)| Some((above, Self::parse(line, true)?)));
        let prompts = || {
            let (above, header) = lines().find_map(|(above, line)| Some((above, Self::parse(line, false)?)))?;
            // A word such as `text` may also be a cell of a row, so only notes and titles may be above it.
            lines().take(above).all(|(_, line)| header.is_title(line)).then_some((above, header))
        };
        trace.or_else(prompts).ok_or_else(|| {
            let fix = "use JSON Lines, a JSON array, Parquet, or CSV with a `prompt` column, or with one column each of TIMESTAMP, ContextTokens, GeneratedTokens or of Timestamp, Request tokens, Response tokens";
            RowError::new("the format of this file is not known", fix).at(file, 1)
        })
    }
}

/// A cell without its padding, even around quotes.
pub(super) fn trimmed(cell: &str) -> &str {
    cell.trim().trim_matches('"').trim()
}

pub(super) fn unclosed_quote() -> RowError {
    RowError::new("a quote on this line is never closed", "close it, or remove it")
}

/// The text below a header: what was read to find the header, the rest of the file, and the end mark.
type BodyText<'a> = io::Chain<io::Chain<Cursor<Vec<u8>>, NormalizedLines<Box<dyn BufRead + 'a>>>, &'static [u8]>;

/// The records below a file's header.
pub(super) struct Records<'a> {
    pub header: Header,
    file: &'a DataFile,
    reader: csv::Reader<BodyText<'a>>,
    /// The lines that the reader has not seen: the header and those above it.
    skipped_lines: u64,
}

impl<'a> Records<'a> {
    pub fn open(file: &'a DataFile) -> Result<Self> {
        let text: Box<dyn BufRead> = Box::new(file::decoding(file.open()?, &file.path)?);
        let mut lines = NormalizedLines { text, after_cr: false, pending: 0, limit: LONGEST_TRACE_RECORD };
        let mut start = Vec::new();
        let read = lines.by_ref().take(1 << 16).read_to_end(&mut start);
        read.map_err(|error| Error::reading(&file.path, &error))?;
        // A title in another encoding does no harm.
        let (above, header) = Header::find(&String::from_utf8_lossy(&start), file)?;
        let header_end = memchr::memchr_iter(b'\n', &start).nth(above).map_or(start.len(), |at| at + 1);
        start.drain(..header_end);
        if header.trace.is_none() {
            lines.limit = LONGEST_PROMPT_RECORD;
        }
        let text = Cursor::new(start).chain(lines).chain(&[b'\n', END_MARK, b'\n'][..]);
        Ok(Self { reader: reader(text, header.delimiter), header, file, skipped_lines: above as u64 + 1 })
    }

    /// Reads the next record into `record`, and gives the line on which it starts.
    pub fn next(&mut self, record: &mut ByteRecord) -> Result<Option<u32>> {
        let read = self.reader.read_byte_record(record);
        let lines = self.reader.get_mut().get_mut().0.get_mut().1;
        let was_too_long = std::mem::take(&mut lines.pending) > lines.limit;
        let limit = lines.limit;
        let to_line = |line: u64| u32::try_from(line + self.skipped_lines).unwrap_or(u32::MAX);
        if let Err(error) = read {
            let cause = format!("this line is longer than {} MiB, or has a quote that is never closed", limit >> 20);
            let fault = match was_too_long {
                true => RowError::new(cause, "write one row a line"),
                false => RowError::new(error.to_string(), "save the file again as CSV"),
            };
            return Err(fault.at(self.file, to_line(record.position().map_or(1, csv::Position::line))));
        }
        let bytes = record.as_slice();
        // The record's own position is before the blank lines that were skipped, so this counts back from its end.
        let start = self.reader.position().line() - memchr::memchr_iter(b'\n', bytes).count() as u64;
        match bytes {
            [END_MARK] => Ok(None),
            [.., END_MARK, b'\n'] => Err(unclosed_quote().at(self.file, to_line(start))),
            _ => Ok(Some(to_line(start - 1)).filter(|_| !record.is_empty())),
        }
    }
}
