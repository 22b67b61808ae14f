//! Finds agent traces in a file or a folder, and parses them.
//!
//! A trace has far more values than a row of JSON may have, so it is parsed straight into its own types.

use std::{
    io::{BufRead, Read},
    path::Path,
};

use memchr::memmem;

use super::{timeline, trace::Trace};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    text::{self, excerpt},
    workload::read::row::{RowPosition, RowVisitor},
};

/// The limit on one trace, or on one array of traces.
const MAX_TRACE_BYTES: u64 = 256 << 20;
const FIX: &str = "write each trace as a JSON object whose `requests` have `t`, `in`, `out` and `hash_ids`";

/// Whether the `start` of a JSON file has the keys of an agent trace. A quote within a text would be escaped.
pub(in crate::workload::read) fn looks_like_trace(start: &[u8]) -> bool {
    let has_key = |key: &str| {
        let mut ends = memmem::find_iter(start, key).map(|offset| offset + key.len());
        ends.any(|end| start[end..].trim_ascii_start().starts_with(b":"))
    };
    has_key("\"requests\"") && (has_key("\"hash_ids\"") || has_key("\"block_size\""))
}

/// Reads the traces of one file, from its `text`.
pub(in crate::workload::read) fn read_file(text: &mut dyn BufRead, path: &Path, visit: &mut RowVisitor) -> Result<()> {
    TraceReader { count: 0, visit }.read(text, path)
}

/// Reads the traces of each file in a folder.
pub(in crate::workload::read) fn read_folder(folder: &DataFile, visit: &mut RowVisitor) -> Result<()> {
    let mut reader = TraceReader { count: 0, visit };
    for path in folder.files_in_folder()? {
        let bytes = DataFile::local(&path, None)?.open()?;
        reader.read(&mut text::encoding::decoding_reader(bytes, &path)?, &path)?;
    }
    Ok(())
}

struct TraceReader<'a, 'b> {
    /// The number of traces so far, in all files.
    count: u64,
    visit: &'a mut RowVisitor<'b>,
}

impl TraceReader<'_, '_> {
    /// Reads one trace, a series of them, or an array of them.
    fn read(&mut self, text: &mut dyn BufRead, path: &Path) -> Result<()> {
        let count_before = self.count;
        while let Some(first_byte) = skip_whitespace(text).map_err(|error| Error::reading(path, &error))? {
            let mut limited = (&mut *text).take(MAX_TRACE_BYTES);
            let mut parser = serde_json::Deserializer::from_reader(&mut limited);
            let parsed: serde_json::Result<Vec<Trace>> = if first_byte == b'[' {
                serde::Deserialize::deserialize(&mut parser)
            } else {
                serde::Deserialize::deserialize(&mut parser).map(|trace| vec![trace])
            };

            let place = format!("{}: trace {}", path.display(), self.count - count_before + 1);
            if limited.limit() == 0 {
                let cause = format!("{place} does not end within {} MiB", MAX_TRACE_BYTES >> 20);
                return Err(Error::input(cause).fix("put each trace on a line or in a file of its own"));
            }
            let traces = parsed.map_err(|error| {
                Error::input(format!("{place} is not an agent trace: {}", excerpt(&error.to_string(), 200))).fix(FIX)
            })?;
            for trace in traces {
                self.visit_trace(trace, path)?;
            }
        }
        if self.count == count_before {
            return Err(Error::input(format!("{} has no agent trace", path.display())).fix(FIX));
        }
        Ok(())
    }

    fn visit_trace(&mut self, mut trace: Trace, path: &Path) -> Result<()> {
        let name = trace.id.take().unwrap_or_else(|| format!("trace-{}", self.count + 1));
        let place = format!("{}: trace `{}`", path.display(), excerpt(&name, 60));
        // A trace has no line that would help to find one of its requests.
        let position = RowPosition { number: self.count, line: 0 };
        self.count += 1;
        (self.visit)(timeline::to_row(trace, name, position).map_err(|error| error.at_name(&place, 0))?)
    }
}

/// Skips to the next value, and returns its first byte.
fn skip_whitespace(text: &mut dyn BufRead) -> std::io::Result<Option<u8>> {
    loop {
        match text.fill_buf()?.first().copied() {
            Some(byte) if byte.is_ascii_whitespace() => text.consume(1),
            next => return Ok(next),
        }
    }
}
