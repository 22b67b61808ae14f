//! Reads Parquet row by row. A row's number from 1 stands for its line.

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
};

use parquet::{file::reader::SerializedFileReader, record::reader::RowIter};
use serde_json::Value;

use super::{Visitor, fields::Interpreter};
use crate::{
    assets::DataFile,
    error::{Error, Result},
};

pub(super) fn read(file: &DataFile, interpreter: &mut Interpreter, visit: &mut Visitor) -> Result<()> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::input(format!("{} cannot be read as Parquet: {cause}", file.path.display()))
            .fix("fetch it again, or export it as JSON Lines")
    };
    let handle = File::open(&file.path).map_err(|error| Error::reading(&file.path, &error))?;
    let mut rows =
        RowIter::from_file_into(Box::new(SerializedFileReader::new(handle).map_err(|error| damaged(&error))?));
    for number in 0.. {
        // The library asserts, where a page does not hold what the footer promised.
        let next = catch_unwind(AssertUnwindSafe(|| rows.next())).map_err(|_| damaged(&"a page is damaged"))?;
        let Some(Value::Object(object)) =
            next.transpose().map_err(|error| damaged(&error))?.map(|row| row.to_json_value())
        else {
            break;
        };
        let line = u32::try_from(number + 1).unwrap_or(u32::MAX);
        let row = interpreter.row(object, number, line, false).map_err(|fault| fault.at(file, line))?;
        row.map(&mut *visit).transpose()?;
    }
    Ok(())
}
