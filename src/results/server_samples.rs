//! Writes and reads `server_metrics.jsonl`. Only the server's figures depend on it, so damage to it is never an error.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
};

use super::folder::{ResultsFolder, SERVER_METRICS, write_atomically};
use crate::{
    analysis::ServerSample,
    error::{Error, Result},
    text::encoding,
};

/// This is far above the longest line that a run writes.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Adds samples to a file, which is created for the first of them.
pub(crate) fn append(path: &Path, samples: &[ServerSample]) -> Result<()> {
    if samples.is_empty() {
        return Ok(());
    }
    let write = || -> io::Result<()> {
        let mut file = BufWriter::new(File::options().create(true).append(true).open(path)?);
        for sample in samples {
            serde_json::to_writer(&mut file, sample)?;
            writeln!(file)?;
        }
        file.flush()
    };
    write().map_err(|error| Error::writing(path, &error))
}

/// Passes each sample in a folder to `visit`. Returns a warning if some could not be read.
pub(super) fn read(folder: &ResultsFolder, visit: impl FnMut(ServerSample)) -> Option<String> {
    let path = folder.path.join(SERVER_METRICS);
    if !path.exists() {
        return None;
    }
    match read_lines(&path, visit) {
        Ok(0) => None,
        Ok(damaged) => Some(format!("{SERVER_METRICS} is damaged, so {damaged} of its lines are left out")),
        Err(error) => Some(format!("the server's figures are incomplete: {}", error.one_line())),
    }
}

/// Returns the number of damaged lines.
fn read_lines(path: &Path, mut visit: impl FnMut(ServerSample)) -> Result<u64> {
    let read_error = |error| Error::reading(path, &error);
    let mut reader = encoding::decoding_reader(BufReader::new(File::open(path).map_err(read_error)?), path)?;
    let mut damaged = 0;
    let mut line = Vec::new();
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(read_error)? > 0 {
        match serde_json::from_slice(&line) {
            Ok(sample) => visit(sample),
            Err(_) => damaged += u64::from(!line.trim_ascii().is_empty()),
        }
        line.clear();
    }
    Ok(damaged)
}

/// Copies the samples that can be read from one folder to another. Returns a warning if some cannot.
pub(super) fn copy(from: &ResultsFolder, to: &ResultsFolder) -> Result<Option<String>> {
    let mut samples = Vec::new();
    let warning = read(from, |sample| samples.push(sample));
    append(&to.path.join(SERVER_METRICS), &samples)?;
    Ok(warning)
}

/// Removes the damaged lines, and the samples that `keep` rejects. The other lines stay as they are.
pub(super) fn retain(folder: &ResultsFolder, keep: impl Fn(&ServerSample) -> bool) -> Result<()> {
    let path = folder.path.join(SERVER_METRICS);
    if !path.exists() {
        return Ok(());
    }
    let mut reader = BufReader::new(File::open(&path).map_err(|error| Error::reading(&path, &error))?);
    write_atomically(&path, move |out| {
        let mut line = Vec::new();
        while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            if serde_json::from_slice(&line).is_ok_and(|sample| keep(&sample)) {
                out.write_all(line.trim_ascii_end())?;
                writeln!(out)?;
            }
            line.clear();
        }
        Ok(())
    })
}
