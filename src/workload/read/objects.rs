//! Finds the type of a file from its content, and reads any file as objects, without looking for a format in them.

use std::io::{BufRead, Cursor, Read};

use super::{csv, file_object::ObjectVisitor, json, parquet, weka};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    text,
};

/// How much of a text file is examined to decide whether it is JSON.
const SNIFF_BYTES: u64 = 1 << 16;
const PARQUET_MAGIC: &[u8] = b"PAR1";
/// The first bytes of gzip, zip and Zstandard files. An `.xlsx` spreadsheet is a zip file.
const ARCHIVE_MAGICS: [&[u8]; 3] = [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"];

pub(super) enum FileType<'a> {
    /// The file's text, from its start.
    Json(Box<dyn BufRead + 'a>),
    /// The text of a JSON file in the `weka` format.
    AgentTraces(Box<dyn BufRead + 'a>),
    Csv,
    Parquet,
}

/// Returns a file's type. A text file is JSON if it starts like JSON, and otherwise CSV.
pub(super) fn file_type(file: &DataFile) -> Result<FileType<'_>> {
    let mut bytes = file.open()?;
    let start = bytes.fill_buf().map_err(|error| Error::reading(&file.path, &error))?;
    if ARCHIVE_MAGICS.iter().any(|magic| start.starts_with(magic)) {
        return Err(Error::input(format!("{} is compressed, or a spreadsheet", file.path.display()))
            .fix("unpack it, or save it as CSV"));
    }
    if start.starts_with(PARQUET_MAGIC) {
        return Ok(FileType::Parquet);
    }

    let mut text = text::encoding::decoding_reader(bytes, &file.path)?;
    let mut start = Vec::new();
    text.by_ref().take(SNIFF_BYTES).read_to_end(&mut start).map_err(|error| Error::reading(&file.path, &error))?;
    if !json::looks_like_json(&start) {
        return Ok(FileType::Csv);
    }
    let has_agent_traces = weka::looks_like_trace(&start);
    let text = Box::new(Cursor::new(start).chain(text));
    Ok(if has_agent_traces { FileType::AgentTraces(text) } else { FileType::Json(text) })
}

/// Passes each object of a file to `visit`. The names of the `wanted` columns help to find a CSV file's header.
pub(super) fn for_each_object(file: &DataFile, wanted: &[&str], visit: &mut ObjectVisitor) -> Result<()> {
    match file_type(file)? {
        FileType::Json(mut text) | FileType::AgentTraces(mut text) => json::read_objects(&mut text, file, visit),
        FileType::Csv => csv::read_objects(file, wanted, visit),
        FileType::Parquet => parquet::read_objects(file, visit),
    }
}
