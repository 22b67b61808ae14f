//! Reads the records of any CSV table as objects whose values are text.

use csv::ByteRecord;
use serde_json::Value;

use super::{
    header::{CsvHeader, is_note, trim_cell},
    prompts::to_object,
    records::CsvRecords,
};
use crate::{
    assets::DataFile,
    error::Result,
    workload::read::{
        file_object::{FileObject, ObjectVisitor},
        row::RowPosition,
        row_error::RowError,
    },
};

/// Passes each record to `visit`. The names of the `wanted` columns show which line is the header.
pub(in crate::workload::read) fn read_objects(
    file: &DataFile,
    wanted: &[&str],
    visit: &mut ObjectVisitor,
) -> Result<()> {
    let mut records = CsvRecords::open_with(file, |start| CsvHeader::find_in_log(start, wanted))?;
    let mut record = ByteRecord::new();
    let mut number = 0;
    while let Some(line) = records.read_next(&mut record)? {
        let header = &records.header;
        if record.len() < header.column_count() && is_note(&String::from_utf8_lossy(&record[0])) {
            continue;
        }
        let Some(fields) = to_object(header, &record, cell_value).map_err(|error| error.at(file, line))? else {
            continue;
        };
        let object = FileObject { fields, position: RowPosition { number, line }, delimiter: header.delimiter };
        if visit(object)?.is_break() {
            break;
        }
        number += 1;
    }
    Ok(())
}

fn cell_value(header: &CsvHeader, _column_name: &str, cell: &str) -> Result<Value, RowError> {
    let cell = if header.is_padded { trim_cell(cell) } else { cell };
    Ok(if cell.trim().is_empty() { Value::Null } else { cell.into() })
}
