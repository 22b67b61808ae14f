//! Streams the records below a CSV file's header, with the line on which each starts and a limit on its size.

use std::io::{self, BufRead, Cursor, Read};

use csv::ByteRecord;

use super::header::{CsvHeader, csv_reader};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    text,
    workload::read::row_error::RowError,
};

const MAX_TRACE_RECORD_BYTES: usize = 1 << 20;
const MAX_PROMPT_RECORD_BYTES: usize = 128 << 20;
/// How much of a file is searched for its header.
const HEADER_SEARCH_BYTES: u64 = 1 << 16;
/// DOS marked the end of a file with this byte. It is removed from the text, so that it can serve as a sentinel.
const END_MARK: u8 = 0x1a;
/// A line that is appended to the file. The `csv` crate accepts a quote that is never closed, but such a quote takes this
/// line into its record, which shows it.
const SENTINEL_LINE: &[u8] = &[b'\n', END_MARK, b'\n'];

pub(super) fn unclosed_quote_error() -> RowError {
    RowError::new("a quote on this line is never closed", "close it, or remove it")
}

/// A reader that turns all line endings into line feeds, removes `END_MARK`, and fails within a record that is too long.
struct LineNormalizer<'a> {
    text: Box<dyn BufRead + 'a>,
    /// Whether the last byte was a carriage return, so that a line feed now belongs to the same line ending.
    after_cr: bool,
    /// The bytes that have been read since the last complete record.
    bytes_since_record: usize,
    max_record_bytes: usize,
}

impl LineNormalizer<'_> {
    fn is_record_too_long(&self) -> bool {
        self.bytes_since_record > self.max_record_bytes
    }

    /// Normalizes `bytes` in place, and returns how many of them are left.
    fn normalize(&mut self, bytes: &mut [u8]) -> usize {
        let mut kept = 0;
        for index in 0..bytes.len() {
            let byte = bytes[index];
            let is_removed = byte == END_MARK || (byte == b'\n' && self.after_cr);
            self.after_cr = byte == b'\r';
            bytes[kept] = if self.after_cr { b'\n' } else { byte };
            kept += usize::from(!is_removed);
        }
        kept
    }
}

impl Read for LineNormalizer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_record_too_long() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        loop {
            let read = self.text.read(buffer)?;
            let kept = self.normalize(&mut buffer[..read]);
            // Returning 0 would mean that the file has ended.
            if kept > 0 || read == 0 {
                self.bytes_since_record += kept;
                return Ok(kept);
            }
        }
    }
}

/// The text below a header: what was read past it in the search for it, the rest of the file, and the sentinel line.
type TextBelowHeader<'a> = io::Chain<io::Chain<Cursor<Vec<u8>>, LineNormalizer<'a>>, &'static [u8]>;

/// A CSV file's header, and a reader of the records below it.
pub(super) struct CsvRecords<'a> {
    pub header: CsvHeader,
    file: &'a DataFile,
    reader: csv::Reader<TextBelowHeader<'a>>,
}

impl<'a> CsvRecords<'a> {
    pub fn open(file: &'a DataFile) -> Result<Self> {
        Self::open_with(file, CsvHeader::find)
    }

    /// Opens a file whose header `find_header` finds in its start.
    pub fn open_with(
        file: &'a DataFile,
        find_header: impl FnOnce(&str) -> Result<CsvHeader, RowError>,
    ) -> Result<Self> {
        let text = Box::new(text::encoding::decoding_reader(file.open()?, &file.path)?);
        let mut normalizer =
            LineNormalizer { text, after_cr: false, bytes_since_record: 0, max_record_bytes: MAX_TRACE_RECORD_BYTES };
        let mut start = Vec::new();
        let read = normalizer.by_ref().take(HEADER_SEARCH_BYTES).read_to_end(&mut start);
        read.map_err(|error| Error::reading(&file.path, &error))?;

        // A title in another encoding does no harm.
        let header = find_header(&String::from_utf8_lossy(&start)).map_err(|error| error.at(file, 1))?;
        if header.trace_columns.is_none() {
            normalizer.max_record_bytes = MAX_PROMPT_RECORD_BYTES;
        }

        let header_line_feed = memchr::memchr_iter(b'\n', &start).nth(header.lines_above);
        start.drain(..header_line_feed.map_or(start.len(), |index| index + 1));
        let text = Cursor::new(start).chain(normalizer).chain(SENTINEL_LINE);
        Ok(Self { reader: csv_reader(text, header.delimiter), header, file })
    }

    /// Reads the next record into `record`. Returns the line on which it starts, or `None` at the end of the file.
    pub fn read_next(&mut self, record: &mut ByteRecord) -> Result<Option<u32>> {
        if let Err(error) = self.reader.read_byte_record(record) {
            let line = self.file_line(record.position().map_or(1, csv::Position::line));
            return Err(self.describe_read_error(&error).at(self.file, line));
        }
        self.normalizer().bytes_since_record = 0;

        let bytes = record.as_slice();
        // A record's own position is before any blank lines that were skipped, so its line is counted back from its end.
        let line_feeds_within = memchr::memchr_iter(b'\n', bytes).count() as u64;
        let reader_line = self.reader.position().line() - line_feeds_within;
        match bytes {
            [END_MARK] => Ok(None),
            [.., END_MARK, b'\n'] => Err(unclosed_quote_error().at(self.file, self.file_line(reader_line))),
            _ if record.is_empty() => Ok(None),
            // The reader is also past the line feed that ends a complete record.
            _ => Ok(Some(self.file_line(reader_line - 1))),
        }
    }

    fn normalizer(&mut self) -> &mut LineNormalizer<'a> {
        let (file_text, _sentinel) = self.reader.get_mut().get_mut();
        let (_start, normalizer) = file_text.get_mut();
        normalizer
    }

    fn describe_read_error(&mut self, error: &csv::Error) -> RowError {
        let normalizer = self.normalizer();
        if normalizer.is_record_too_long() {
            let limit_mib = normalizer.max_record_bytes >> 20;
            let cause = format!("this line is longer than {limit_mib} MiB, or has a quote that is never closed");
            return RowError::new(cause, "write one row a line");
        }
        RowError::new(error.to_string(), "save the file again as CSV")
    }

    /// Converts a line of the CSV reader, which started below the header, to a line of the file.
    fn file_line(&self, reader_line: u64) -> u32 {
        u32::try_from(reader_line + self.header.lines_above as u64 + 1).unwrap_or(u32::MAX)
    }
}
