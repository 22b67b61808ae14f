//! Reads a JSON, CSV or Parquet file as a stream of rows. The file type and each row's format are found from the content.

mod answers;
mod body;
mod cells;
mod csv;
mod date_order;
mod dates;
mod fields;
mod file_object;
mod filter;
mod interpreter;
mod json;
mod json_scanner;
mod log;
mod messages;
mod objects;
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
mod turn;
mod weka;

pub(super) use self::{
    answers::AnswerReader,
    filter::RowFilter,
    log::{LogFile, check_columns, with_columns_advice},
    options::ReadOptions,
    row::{Row, RowBody, RowVisitor},
    row_error::RowError,
    sessions::{BlockLayout, SessionIndex},
};
use self::{interpreter::RowInterpreter, objects::FileType};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    spec::DatasetFormat,
    text::serialized_name,
};

/// Passes each row of the file that matches the options' filter to `visit`.
pub(super) fn for_each_row(file: &DataFile, options: &ReadOptions, visit: &mut RowVisitor) -> Result<()> {
    read_rows(file, options, visit).map(drop)
}

/// Does the same as `for_each_row`, and returns the number of rows that the filter left out.
pub(super) fn read_rows(file: &DataFile, options: &ReadOptions, visit: &mut RowVisitor) -> Result<u64> {
    if file.path.is_dir() && options.plays_sessions {
        check_reads_agent_traces(file, options)?;
        weka::read_folder(file, visit)?;
        return Ok(0);
    }
    let file_type = objects::file_type(file)?;
    let is_parquet = matches!(file_type, FileType::Parquet);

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
    let result = match file_type {
        FileType::Json(mut text) => json::read(&mut text, file, &mut interpreter, &mut check_and_visit),
        FileType::AgentTraces(mut text) => {
            check_reads_agent_traces(file, options)?;
            weka::read_file(&mut text, &file.path, &mut check_and_visit)
        }
        FileType::Csv => csv::read(file, &mut interpreter, &mut check_and_visit),
        FileType::Parquet => parquet::read(file, &mut interpreter, &mut check_and_visit),
    };
    result.map_err(|error| if interpreter.may_be_log { with_columns_advice(error, file) } else { error })?;
    if options.uses_timestamps {
        interpreter.timestamps.check_assumed_unit(&file.path)?;
    }
    Ok(interpreter.filtered_rows)
}

fn check_reads_agent_traces(file: &DataFile, options: &ReadOptions) -> Result<()> {
    let refuse = |fix: &str| Err(Error::input(format!("{} holds agent traces", file.path.display())).fix(fix));
    if !options.plays_sessions {
        return refuse("use `kind: replay`");
    }
    if !options.filter.0.is_empty() {
        return refuse("remove `source.filter`, as they have no rows to choose among");
    }
    Ok(())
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
