//! Reads a CSV table of prompts. Each record becomes an object, which is then interpreted like a row of JSON.

use csv::ByteRecord;
use serde_json::Value;

use super::{
    header::{CsvHeader, trim_cell},
    numbers,
    records::{CsvRecords, unclosed_quote_error},
};
use crate::{
    assets::DataFile,
    error::Result,
    workload::read::{
        fields::{JsonObject, is_same_name},
        interpreter::{RowInterpreter, RowOrigin},
        request::OUTPUT_LENGTH_FIELDS,
        row::{RowPosition, RowVisitor},
        row_error::RowError,
    },
};

pub(super) fn read(
    file: &DataFile,
    mut records: CsvRecords,
    interpreter: &mut RowInterpreter,
    visit: &mut RowVisitor,
) -> Result<()> {
    let mut record = ByteRecord::new();
    let mut number = 0;
    while let Some(line) = records.read_next(&mut record)? {
        let locate = |error: RowError| error.at(file, line);
        let Some(object) = to_object(&records.header, &record, cell_value).map_err(locate)? else { continue };
        let position = RowPosition { number, line };
        if let Some(row) = interpreter.interpret(object, position, RowOrigin::Other).map_err(locate)? {
            visit(row)?;
        }
        number += 1;
    }
    Ok(())
}

/// Returns a record's cells by column name, or `None` if it is blank, repeats the header or ends a Markdown block.
///
/// `convert` makes a value of a column's name and its cell.
pub(super) fn to_object(
    header: &CsvHeader,
    record: &ByteRecord,
    convert: fn(&CsvHeader, &str, &str) -> Result<Value, RowError>,
) -> Result<Option<JsonObject>, RowError> {
    let cells: Result<Vec<&str>, _> = record.iter().map(std::str::from_utf8).collect();
    let cells = cells.map_err(|_| RowError::new("this is not UTF-8 text", "save the file as CSV in UTF-8"))?;

    let is_header = cells.iter().map(|cell| trim_cell(cell)).eq(&header.names);
    let is_blank = cells.iter().all(|cell| cell.trim().is_empty());
    if is_header || is_blank || cells == ["```"] {
        return Ok(None);
    }
    header.check_cell_count(&cells, header.column_count())?;
    if cells.iter().any(|cell| has_swallowed_rows(cell)) {
        return Err(unclosed_quote_error());
    }

    let mut object = JsonObject::new();
    for (name, cell) in header.names.iter().zip(cells) {
        if name.is_empty() {
            continue;
        }
        let key = if object.contains_key(name) { format!("{name} (a second column)") } else { name.clone() };
        object.insert(key, convert(header, name, cell)?);
    }
    Ok(Some(object))
}

/// Whether a cell's quote was left open, and was closed by the opening quote of a later row.
///
/// That row's closing quote is then left at the end of the text.
fn has_swallowed_rows(cell: &str) -> bool {
    cell.contains('\n') && cell.ends_with('"') && cell.matches('"').count() % 2 == 1
}

/// Converts a cell to JSON: null if it is blank, a number if it is an output length, and otherwise a string.
fn cell_value(header: &CsvHeader, column_name: &str, cell: &str) -> Result<Value, RowError> {
    if cell.trim().is_empty() {
        return Ok(Value::Null);
    }
    let is_output_length = OUTPUT_LENGTH_FIELDS.iter().any(|name| is_same_name(name, column_name));
    if is_output_length && let Some(count) = numbers::parse_count(trim_cell(cell), header.delimiter)? {
        return Ok(count.into());
    }
    Ok(cell.into())
}
