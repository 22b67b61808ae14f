//! Aligned columns of plain text.

use std::fmt;

use console::measure_text_width;

use crate::text::printable;

pub(crate) struct Table {
    /// For each column, `<` or `>`: the side that its cells keep to.
    sides: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(sides: &str) -> Self {
        Self { sides: sides.into(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let width = |column: usize| {
            self.rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.sides.len()).map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), side) in row.iter().zip(&widths).zip(self.sides.chars()) {
                let padding = " ".repeat(width - measure_text_width(cell));
                line.extend(if side == '<' { ["  ", cell, &padding] } else { ["  ", &padding, cell] });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
