//! Reads a CSV file, as it was published or as a spreadsheet saved it again. It holds either a trace or prompts.

mod header;
mod log;
mod numbers;
mod prompts;
mod records;
mod trace;

use self::records::CsvRecords;
pub(super) use self::{
    log::read_objects,
    numbers::{parse_count, parse_timestamp},
};
use super::{interpreter::RowInterpreter, row::RowVisitor};
use crate::{assets::DataFile, error::Result};

pub(super) fn read(file: &DataFile, interpreter: &mut RowInterpreter, visit: &mut RowVisitor) -> Result<()> {
    let records = CsvRecords::open(file).inspect_err(|_| interpreter.may_be_log = true)?;
    match records.header.trace_columns {
        Some(columns) => trace::read(file, records, columns, interpreter, visit),
        None => prompts::read(file, records, interpreter, visit),
    }
}
