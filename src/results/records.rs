//! Reads `records.jsonl`, whose last line a crash may have cut short.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
};

use super::folder::RESTORE_FIX;
use crate::{
    analysis::Manifest,
    error::{Error, Result},
    record::Record,
    text::{encoding, excerpt},
};

/// This is above the longest line that a run writes, which has 8 million chunk times.
pub(super) const MAX_LINE_BYTES: u64 = 256 << 20;

/// One line of the file.
pub(super) struct RecordLine<'a> {
    pub record: &'a Record,
    /// The position of the record's case in the manifest.
    pub case_index: usize,
    /// The line as it is stored, without its ending.
    pub bytes: &'a [u8],
}

/// How much of a file could be read.
#[derive(Default)]
pub(super) struct RecordsRead {
    count: u64,
    is_last_line_cut: bool,
}

/// The lines of a file that belong to one point of a sweep.
#[derive(Clone, Default)]
pub(crate) struct LineSpan {
    pub bytes: Range<u64>,
    /// The number of lines in front of them.
    pub lines_before: u64,
    pub line_count: u64,
}

/// Passes each record of a file to `visit`, in order.
pub(super) fn read(
    path: &Path,
    manifest: &Manifest,
    visit: impl FnMut(RecordLine) -> Result<()>,
) -> Result<RecordsRead> {
    read_part(path, None, manifest, visit)
}

/// Does the same for the records of one point, if its `span` is given.
pub(super) fn read_part(
    path: &Path,
    span: Option<&LineSpan>,
    manifest: &Manifest,
    mut visit: impl FnMut(RecordLine) -> Result<()>,
) -> Result<RecordsRead> {
    let read_error = |error| Error::reading(path, &error);
    let mut file = File::open(path).map_err(read_error)?;
    if let Some(span) = span {
        file.seek(SeekFrom::Start(span.bytes.start)).map_err(read_error)?;
    }
    let length = span.map_or(u64::MAX, |span| span.bytes.end - span.bytes.start);
    let mut reader = encoding::decoding_reader(BufReader::new(file.take(length)), path)?;
    let first_line = span.map_or(0, |span| span.lines_before) + 1;
    let mut records_read = RecordsRead::default();
    let mut line = Vec::new();
    let mut case_index = 0;
    for line_number in first_line.. {
        line.clear();
        let length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(read_error)? as u64;
        let damaged =
            |cause: String| Error::input(format!("{}:{line_number}: {cause}", path.display())).fix(RESTORE_FIX);
        let record: Record = match serde_json::from_slice(&line) {
            Ok(record) => record,
            Err(_) if length == 0 => break,
            Err(_) if length == MAX_LINE_BYTES => return Err(damaged("this line is over 256 MiB long".into())),
            Err(_) if line.trim_ascii().is_empty() => continue,
            Err(error) if !error.is_data() && has_only_whitespace(&mut reader) => {
                records_read.is_last_line_cut = true;
                break;
            }
            Err(error) => return Err(damaged(format!("this is not a record: {error}"))),
        };

        case_index = find_case(manifest, &record, case_index).ok_or_else(|| {
            let label = excerpt(&record.case_key().to_string(), 80);
            damaged(format!("this run has no repeat {} of a case `{label}`", record.repeat))
        })?;
        visit(RecordLine { record: &record, case_index, bytes: line.trim_ascii() })?;
        records_read.count += 1;
    }
    Ok(records_read)
}

fn has_only_whitespace(reader: impl BufRead) -> bool {
    reader.bytes().all(|byte: io::Result<u8>| byte.is_ok_and(|byte| byte.is_ascii_whitespace()))
}

/// Returns the position of a record's case. The search starts at the previous record's case, which is usually the same.
fn find_case(manifest: &Manifest, record: &Record, previous_index: usize) -> Option<usize> {
    let mut indices = (previous_index..manifest.cases.len()).chain(0..previous_index);
    indices.find(|&index| {
        let plan = &manifest.cases[index];
        plan.key() == record.case_key() && record.repeat < plan.load.repeats
    })
}

impl RecordsRead {
    /// Compares the file with the manifest's count. If records are missing, marks the run as unfinished and warns of it.
    pub fn reconcile(&self, path: &Path, manifest: &mut Manifest) -> Result<Vec<String>> {
        let count = self.count;
        let mut warnings = Vec::new();
        match manifest.records {
            Some(written) if count > written => {
                return Err(Error::input(format!(
                    "{} has {count} records, and the run wrote {written}",
                    path.display()
                ))
                .fix(format!("{RESTORE_FIX}; to join shards, use `inferlab merge`")));
            }
            Some(written) if count < written => {
                warnings.push(format!("only {count} of the run's {written} records are left; the figures are theirs"));
            }
            _ => {}
        }
        if self.is_last_line_cut {
            warnings.push("the last record was cut short, and is left out".into());
        }
        if !warnings.is_empty() {
            manifest.records = None;
        }
        Ok(warnings)
    }
}
