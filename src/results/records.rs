//! Reads `records.jsonl`, whose last line a crash may have torn.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use crate::{
    analysis::Manifest,
    error::{Error, Result},
    record::Record,
    text::{excerpt, file},
};

/// Above the longest that a run writes: 8 million chunk times.
const LONGEST_LINE: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct RecordsRead {
    pub count: u64,
    pub is_torn: bool,
}

/// Gives `each` the index of every record's case among the manifest's, the record, and its line without the ending.
pub(super) fn read(
    path: &Path,
    manifest: &Manifest,
    mut each: impl FnMut(usize, &Record, &[u8]) -> Result<()>,
) -> Result<RecordsRead> {
    let unreadable = |error| Error::reading(path, &error);
    let mut lines = file::decoding(BufReader::new(File::open(path).map_err(unreadable)?), path)?;
    let (mut reading, mut line, mut case) = (RecordsRead::default(), Vec::new(), 0);
    let is_blank = |byte: std::io::Result<u8>| byte.is_ok_and(|byte| byte.is_ascii_whitespace());
    for number in 1u64.. {
        line.clear();
        let length = lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(unreadable)? as u64;
        let wrong = |cause: String| {
            Error::input(format!("{}:{number}: {cause}", path.display())).fix("restore the file as inferlab wrote it")
        };
        let record: Record = match serde_json::from_slice(&line) {
            Ok(record) => record,
            Err(_) if length == 0 => break,
            Err(_) if length == LONGEST_LINE => return Err(wrong("this line is over 256 MiB long".into())),
            Err(_) if line.trim_ascii().is_empty() => continue,
            Err(error) if !error.is_data() && lines.by_ref().bytes().all(is_blank) => {
                reading.is_torn = true;
                break;
            }
            Err(error) => return Err(wrong(format!("this is not a record: {error}"))),
        };
        let fits = |index: &usize| {
            let plan = &manifest.cases[*index];
            plan.name == record.case && plan.variant == record.variant && record.repeat < plan.load.repeats
        };
        // Records come in runs of one case.
        case = (case..manifest.cases.len()).chain(0..case).find(fits).ok_or_else(|| {
            let name = crate::analysis::label(&record.case, record.variant.as_deref());
            wrong(format!("this run has no repeat {} of a case `{}`", record.repeat, excerpt(&name, 80)))
        })?;
        each(case, &record, line.trim_ascii())?;
        reading.count += 1;
    }
    Ok(reading)
}

impl RecordsRead {
    /// Marks the run as unfinished if records are missing, and says so.
    pub fn settle(&self, path: &Path, manifest: &mut Manifest) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        match manifest.records {
            Some(written) if self.count > written => {
                return Err(Error::input(format!(
                    "{} has {} records, and the run wrote {written}",
                    path.display(),
                    self.count
                ))
                .fix("restore the file as inferlab wrote it; to join shards, use `inferlab merge`"));
            }
            Some(written) if self.count < written => {
                warnings.push(format!(
                    "only {} of the run's {written} records are left; the figures are theirs",
                    self.count
                ));
            }
            _ => {}
        }
        warnings.extend(self.is_torn.then(|| "the last record was cut short, and is left out".into()));
        manifest.records = manifest.records.filter(|_| warnings.is_empty());
        Ok(warnings)
    }
}
