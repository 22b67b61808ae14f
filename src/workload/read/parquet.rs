//! Reads a Parquet file row by row. In error messages, a row's number from 1 stands for its line.

use std::{
    fmt::Display,
    fs::File,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
};

use parquet::{file::reader::SerializedFileReader, record::reader::RowIter};
use serde_json::Value;

use super::{
    file_object::{FileObject, ObjectVisitor},
    interpreter::{RowInterpreter, RowOrigin},
    row::{RowPosition, RowVisitor},
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
};

pub(super) fn read(file: &DataFile, interpreter: &mut RowInterpreter, visit: &mut RowVisitor) -> Result<()> {
    read_objects(file, &mut |FileObject { fields, position, .. }| {
        let row = interpreter.interpret(fields, position, RowOrigin::Other);
        if let Some(row) = row.map_err(|error| error.at(file, position.line))? {
            visit(row)?;
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Passes each row to `visit` as it is written.
pub(super) fn read_objects(file: &DataFile, visit: &mut ObjectVisitor) -> Result<()> {
    let handle = File::open(&file.path).map_err(|error| Error::reading(&file.path, &error))?;
    let reader = SerializedFileReader::new(handle).map_err(|error| damaged_file_error(file, error))?;
    let mut records = RowIter::from_file_into(Box::new(reader));

    for number in 0.. {
        // The library panics if a page does not hold what the file's footer promised.
        let next = catch_unwind(AssertUnwindSafe(|| records.next().map(|row| row.map(|row| row.to_json_value()))))
            .map_err(|_| damaged_file_error(file, "a page is damaged"))?;
        let Some(record) = next else { break };
        let record = record.map_err(|error| damaged_file_error(file, error))?;
        let Value::Object(object) = record else { break };

        let line = u32::try_from(number + 1).unwrap_or(u32::MAX);
        if visit(FileObject::new(object, RowPosition { number, line }))?.is_break() {
            break;
        }
    }
    Ok(())
}

fn damaged_file_error(file: &DataFile, cause: impl Display) -> Error {
    Error::input(format!("{} cannot be read as Parquet: {cause}", file.path.display()))
        .fix("fetch it again, or export it as JSON Lines")
}
