//! Lays out plain text in aligned columns, for a terminal.

use std::fmt;

use console::measure_text_width;
use serde::Serialize;

use crate::text::escape_for_terminal;

/// The space before each column, the first included.
const COLUMN_GAP: &str = "  ";

/// The side of a column that its cells line up on. Text goes on the left, and numbers on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Alignment {
    Left,
    Right,
}

/// A table without borders. `Display` prints it, with each column as wide as its widest cell.
pub(crate) struct TextTable {
    alignments: Vec<Alignment>,
    rows: Vec<Vec<String>>,
}

impl TextTable {
    /// Creates an empty table with one column for each alignment.
    pub fn with_columns(alignments: impl IntoIterator<Item = Alignment>) -> Self {
        Self { alignments: alignments.into_iter().collect(), rows: Vec::new() }
    }

    /// Appends a row. Control characters in its cells are escaped.
    pub fn push_row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| escape_for_terminal(cell.as_ref())).collect());
    }

    fn column_width(&self, column: usize) -> usize {
        let cells = self.rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| measure_text_width(cell)).max().unwrap_or(0)
    }
}

impl fmt::Display for TextTable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let widths: Vec<usize> = (0..self.alignments.len()).map(|column| self.column_width(column)).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), alignment) in row.iter().zip(&widths).zip(&self.alignments) {
                let padding = " ".repeat(width - measure_text_width(cell));
                match alignment {
                    Alignment::Left => line.extend([COLUMN_GAP, cell, &padding]),
                    Alignment::Right => line.extend([COLUMN_GAP, &padding, cell]),
                }
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
