//! Reads a log's cells as counts, names and JSON, whether the file holds them as such or as text.

use std::borrow::Cow;

use serde_json::Value;

use crate::workload::read::{
    cells, csv, fields::as_text, file_object::FileObject, row::token_count, row_error::RowError,
};

/// What databases, data frames and web servers write for a missing value, in lower case.
const MISSING_MARKS: [&str; 10] = ["", "-", "null", "none", "nil", "nan", "n/a", "#n/a", "<na>", "\\n"];

/// A cell that has a value, and the name by which the spec asks for it.
pub(super) struct Cell<'a> {
    pub name: &'a str,
    pub value: Cow<'a, Value>,
    pub delimiter: u8,
}

impl<'a> Cell<'a> {
    /// Returns a row's cell in a column, if the spec names one and the cell is not null.
    pub fn find(object: &'a FileObject, column: &'a Option<String>) -> Option<Self> {
        let name = column.as_deref()?;
        let value = cells::find(&object.fields, name).filter(|value| !value.is_null())?;
        Some(Self { name, value, delimiter: object.delimiter })
    }

    /// Does the same, but also takes a mark such as `NULL` or `-` for a missing value.
    pub fn find_filled(object: &'a FileObject, column: &'a Option<String>) -> Option<Self> {
        let is_mark = |text: &str| MISSING_MARKS.iter().any(|mark| text.trim().eq_ignore_ascii_case(mark));
        Self::find(object, column).filter(|cell| !cell.value.as_str().is_some_and(is_mark))
    }

    pub fn to_token_count(&self) -> Result<u32, RowError> {
        let number = match self.value.as_str() {
            Some(text) => csv::parse_count(text.trim(), self.delimiter)?,
            None => self.value.as_f64(),
        };
        token_count(&format!("`{}`", self.name), &self.value, number)
    }

    pub fn to_text(&self) -> Result<String, RowError> {
        as_text(&self.value).ok_or_else(|| {
            RowError::new(format!("`{}` is a list or an object", self.name), "name a column of text, or a path to one")
        })
    }

    pub fn to_name(&self) -> Result<String, RowError> {
        Ok(self.to_text()?.trim().into())
    }

    /// Returns the cell's JSON, which it may hold as text.
    pub fn into_structure(self) -> Value {
        self.value.as_str().and_then(cells::parse_structure).unwrap_or_else(|| self.value.into_owned())
    }
}
