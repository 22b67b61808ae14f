//! A row of any file as a plain object, before any format is looked for in it.

use std::ops::ControlFlow;

use super::{fields::JsonObject, row::RowPosition};
use crate::error::Result;

/// One row of a file, as it is written.
pub(super) struct FileObject {
    pub fields: JsonObject,
    pub position: RowPosition,
    /// The delimiter of a CSV file, which hints at how its numbers are written. It is a comma for other files.
    pub delimiter: u8,
}

impl FileObject {
    pub fn new(fields: JsonObject, position: RowPosition) -> Self {
        Self { fields, position, delimiter: b',' }
    }
}

/// A callback that gets each object of a file in turn, until it breaks.
pub(super) type ObjectVisitor<'a> = dyn FnMut(FileObject) -> Result<ControlFlow<()>> + 'a;
