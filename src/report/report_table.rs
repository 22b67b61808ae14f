//! The contents of a table, which the terminal, Markdown and HTML reports each lay out in their own way.

use serde::Serialize;

use super::text_table::Alignment;

/// The heading of a column of verdicts. `html/page.html` looks for it too, to show those cells as badges.
pub(super) const VERDICT_HEADING: &str = "verdict";

/// A table whose text is not yet escaped.
#[derive(Clone, Serialize)]
pub(super) struct ReportTable {
    pub title: String,
    pub headings: Vec<String>,
    /// The alignment of each column.
    pub alignments: Vec<Alignment>,
    pub rows: Vec<Vec<String>>,
    /// The sentences that are shown under the table.
    pub notes: Vec<String>,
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
            notes: Vec::new(),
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

    /// Returns the title with a capital letter, for a heading.
    pub fn heading(&self) -> String {
        let mut characters = self.title.chars();
        characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
    }

    /// Removes the last column, and returns its cells.
    pub fn remove_last_column(&mut self) -> Vec<String> {
        self.headings.pop();
        self.alignments.pop();
        self.rows.iter_mut().filter_map(Vec::pop).collect()
    }

    /// Keeps at most `max_rows` rows, in their order. Those with a verdict other than `pass` are the last to go.
    pub fn limited_to(mut self, max_rows: usize) -> Self {
        let total = self.rows.len();
        if total <= max_rows {
            return self;
        }
        let has_verdicts = self.headings.first().is_some_and(|heading| heading == VERDICT_HEADING);
        let mut indexes: Vec<usize> = (0..total).collect();
        indexes.sort_by_key(|&index| !has_verdicts || matches!(&*self.rows[index][0], "pass" | ""));
        indexes.truncate(max_rows);
        indexes.sort_unstable();

        self.rows = indexes.into_iter().map(|index| std::mem::take(&mut self.rows[index])).collect();
        self.notes.push(format!("These are {max_rows} of {total} rows. summary.json has them all."));
        self
    }
}
