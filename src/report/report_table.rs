//! The contents of a table, which the terminal, Markdown and HTML reports each lay out in their own way.

use serde::Serialize;

use super::text_table::Alignment;

/// The heading of a column of verdicts. `html/page.html` looks for it too, to show those cells as badges.
pub(super) const VERDICT_HEADING: &str = "verdict";

/// A table whose text is not yet escaped.
#[derive(Serialize)]
pub(super) struct ReportTable {
    pub title: String,
    pub headings: Vec<String>,
    /// The alignment of each column.
    pub alignments: Vec<Alignment>,
    pub rows: Vec<Vec<String>>,
    /// A sentence that is shown under the table.
    pub note: Option<String>,
}

impl ReportTable {
    /// Creates a table from each column's heading and alignment. A column that is empty in every row is left out.
    pub fn new<const N: usize>(
        title: &str,
        columns: [(&str, Alignment); N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows: Vec<[String; N]> = rows.into_iter().collect();
        let mut table = Self {
            title: title.into(),
            headings: Vec::new(),
            alignments: Vec::new(),
            rows: vec![Vec::new(); rows.len()],
            note: None,
        };
        for (column, (heading, alignment)) in columns.into_iter().enumerate() {
            if rows.iter().all(|row| row[column].is_empty()) {
                continue;
            }
            table.headings.push(heading.into());
            table.alignments.push(alignment);
            for (kept_cells, row) in table.rows.iter_mut().zip(&rows) {
                kept_cells.push(row[column].clone());
            }
        }
        table
    }

    /// Returns whether each row starts with a verdict, as in the tables of gates and of searches.
    pub fn has_verdicts(&self) -> bool {
        self.headings.first().is_some_and(|heading| heading == VERDICT_HEADING)
    }
}
