//! Reads a JSON, CSV or Parquet file as a stream of rows. The file type and each row's format are found from the content.

mod body;
mod csv;
mod date_order;
mod dates;
mod fields;
mod interpreter;
mod json;
mod json_scanner;
mod messages;
mod options;
mod parquet;
mod request;
mod request_fields;
mod row;
mod row_error;
mod sessions;
#[cfg(test)]
mod tests;
mod timestamps;
mod weka;

use std::io::{BufRead, Read};

use self::interpreter::RowInterpreter;
pub(super) use self::{
    options::ReadOptions,
    row::{Row, RowBody, RowVisitor},
    row_error::RowError,
    sessions::{BlockLayout, SessionIndex},
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    spec::DatasetFormat,
    text::{self, serialized_name},
};

/// How much of a text file is examined to decide whether it is JSON.
const SNIFF_BYTES: u64 = 1 << 16;
const PARQUET_MAGIC: &[u8] = b"PAR1";
/// The first bytes of gzip, zip and Zstandard files. An `.xlsx` spreadsheet is a zip file.
const ARCHIVE_MAGICS: [&[u8]; 3] = [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"];

/// Passes each row of the file that matches the options' filter to `visit`.
pub(super) fn for_each_row(file: &DataFile, options: &ReadOptions, visit: &mut RowVisitor) -> Result<()> {
    if file.path.is_dir() && options.plays_sessions {
        return weka::read_folder(file, visit);
    }
    let mut bytes = file.open()?;
    let start = bytes.fill_buf().map_err(|error| Error::reading(&file.path, &error))?;
    if ARCHIVE_MAGICS.iter().any(|magic| start.starts_with(magic)) {
        return Err(Error::input(format!("{} is compressed, or a spreadsheet", file.path.display()))
            .fix("unpack it, or save it as CSV"));
    }
    let is_parquet = start.starts_with(PARQUET_MAGIC);

    let required_row_format = match options.format {
        // `parquet` names the type of the file, whose rows may have any format.
        Some(DatasetFormat::Parquet) if is_parquet => None,
        format => format,
    };
    let mut check_and_visit = |row: Row| {
        if let Some(required) = required_row_format {
            check_format(&row, required).map_err(|error| error.at(file, row.line))?;
        }
        visit(row)
    };

    let mut interpreter = RowInterpreter::new(options);
    if is_parquet {
        parquet::read(file, &mut interpreter, &mut check_and_visit)?;
    } else {
        read_text(bytes, file, &mut interpreter, &mut check_and_visit)?;
    }
    if options.uses_timestamps {
        interpreter.timestamps.check_assumed_unit(&file.path)?;
    }
    Ok(())
}

/// Reads a text file as JSON if it starts like JSON, and otherwise as CSV.
fn read_text(
    bytes: impl BufRead,
    file: &DataFile,
    interpreter: &mut RowInterpreter,
    visit: &mut RowVisitor,
) -> Result<()> {
    let mut text = text::encoding::decoding_reader(bytes, &file.path)?;
    let mut start = Vec::new();
    text.by_ref().take(SNIFF_BYTES).read_to_end(&mut start).map_err(|error| Error::reading(&file.path, &error))?;
    if !json::looks_like_json(&start) {
        return csv::read(file, interpreter, visit);
    }
    if !weka::looks_like_trace(&start) {
        return json::read(&mut start.chain(text), file, interpreter, visit);
    }
    if !interpreter.options.plays_sessions {
        return Err(Error::input(format!("{} holds agent traces", file.path.display())).fix("use `kind: replay`"));
    }
    weka::read_file(&mut start.chain(text), &file.path, visit)
}

fn check_format(row: &Row, required: DatasetFormat) -> Result<(), RowError> {
    if row.format != required {
        let cause = format!(
            "this row is `{}`, but the catalog says `{}`",
            serialized_name(row.format),
            serialized_name(required)
        );
        return Err(RowError::new(cause, "correct the catalog's `format`"));
    }
    Ok(())
}
