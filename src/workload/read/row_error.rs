//! The error for a row that cannot be read or sent.

use crate::{assets::DataFile, error::Error};

/// What is wrong with a row, and how to fix it. A caller that knows the file and the line turns this into an `Error`.
#[derive(Debug, PartialEq)]
pub(in crate::workload) struct RowError {
    cause: String,
    fix: &'static str,
    /// Whether a log causes this error when its columns are not named.
    pub may_be_log: bool,
}

impl RowError {
    pub fn new(cause: impl Into<String>, fix: &'static str) -> Self {
        Self { cause: cause.into(), fix, may_be_log: false }
    }

    /// Marks the error as one that a log causes when its columns are not named.
    pub fn typical_of_logs(self) -> Self {
        Self { may_be_log: true, ..self }
    }

    /// Returns the error for a row of a trace whose `field` says that the request had images.
    pub(super) fn had_images(field: &str) -> Self {
        Self::new(
            format!("this row's `{field}` says that it had images, which a trace cannot send"),
            "keep only the rows without images, or remove the column to send them as text",
        )
    }

    pub(super) fn on_line(self, line: u32) -> LocatedRowError {
        LocatedRowError { error: self, line }
    }

    /// Locates the error at a line of a file.
    pub fn at(self, file: &DataFile, line: u32) -> Error {
        self.at_name(&file.path.display().to_string(), line)
    }

    /// Names the part of the row that the error is in.
    pub(super) fn within(self, part: &str) -> Self {
        Self { cause: format!("{part}: {}", self.cause), ..self }
    }

    /// Locates the error at a line of the file or dataset that has this name. A line of 0 is left out.
    pub fn at_name(&self, file_name: &str, line: u32) -> Error {
        let place = if line == 0 { file_name.into() } else { format!("{file_name}:{line}") };
        Error::input(format!("{place}: {}", self.cause)).fix(self.fix)
    }
}

/// A `RowError` whose line is known, but not yet its file.
pub(super) struct LocatedRowError {
    error: RowError,
    line: u32,
}

impl LocatedRowError {
    pub fn in_file(self, file: &DataFile) -> Error {
        self.error.at(file, self.line)
    }
}
