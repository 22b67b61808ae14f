//! Writes Markdown's paragraphs, lists and tables, and escapes the text in them.

use crate::{
    report::{report_table::ReportTable, text_table::Alignment},
    text::escape_for_terminal,
};

/// Markdown text in pieces, each of whole lines. The text is still well formed if it is cut after any piece.
#[derive(Default)]
pub(super) struct Markdown {
    pub pieces: Vec<String>,
}

/// An item of a list. Its text is not yet escaped.
pub(super) struct ListItem {
    /// The bold word before the text, such as `Warning`.
    pub label: &'static str,
    pub text: String,
}

impl ListItem {
    pub fn each(label: &'static str, texts: impl IntoIterator<Item = String>) -> Vec<Self> {
        texts.into_iter().map(|text| Self { label, text }).collect()
    }
}

impl Markdown {
    /// Adds a paragraph. Its first word must be our own, as `escape` explains.
    pub fn paragraph(&mut self, text: &str) {
        self.block([escape(text) + "\n"]);
    }

    pub fn list(&mut self, items: &[ListItem]) {
        self.block(items.iter().map(|item| format!("- **{}:** {}\n", item.label, escape(&item.text))));
    }

    /// Adds a table under its title, unless it has no rows.
    pub fn titled_table(&mut self, table: &ReportTable) {
        self.table_after(&format!("### {}\n\n", escape(&table.heading())), table);
    }

    /// Adds a table without its title, unless it has no rows.
    pub fn table(&mut self, table: &ReportTable) {
        self.table_after("", table);
    }

    /// Adds lines that are Markdown already, after a blank line. The text may be cut between any two of them.
    pub fn block(&mut self, lines: impl IntoIterator<Item = String>) {
        let mut lines = lines.into_iter();
        let Some(first) = lines.next() else { return };
        let separator = if self.pieces.is_empty() { "" } else { "\n" };
        self.pieces.push(format!("{separator}{first}"));
        self.pieces.extend(lines);
    }

    fn table_after(&mut self, title: &str, table: &ReportTable) {
        let mut rows = table.rows.iter().map(|row| render_row(row));
        let Some(first_row) = rows.next() else { return };
        let header = render_row(&table.headings);
        let delimiters: String = table
            .alignments
            .iter()
            .map(|alignment| match alignment {
                Alignment::Left => "---|",
                Alignment::Right => "--:|",
            })
            .collect();
        self.block([format!("{title}{header}|{delimiters}\n{first_row}")].into_iter().chain(rows));
        for note in &table.notes {
            self.paragraph(note);
        }
    }
}

fn render_row(cells: &[String]) -> String {
    let escaped: Vec<String> = cells.iter().map(|cell| escape(cell)).collect();
    format!("| {} |\n", escaped.join(" | "))
}

/// Escapes text so that it cannot form markup, a link, a mention or a new table cell.
///
/// Untrusted text must not start a line, since markup that only works there, such as a list marker, is not escaped.
pub(super) fn escape(text: &str) -> String {
    let text = escape_for_terminal(text);
    let mut escaped = String::new();
    for (offset, character) in text.char_indices() {
        let before = &text[..offset];
        let after = &text[offset + character.len_utf8()..];
        let is_inside_word = before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // GitHub finds mentions and mail addresses after it has undone escapes, so a word joiner breaks them up.
            '@' => escaped += "@&#8288;",
            // Likewise, it links `#12` to that issue, which then shows that the comment mentioned it.
            '#' if after.starts_with(|next: char| next.is_ascii_digit()) => escaped += "\\#&#8288;",
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '$' | '#' | '!' => escaped.extend(['\\', character]),
            '_' if !is_inside_word => escaped += "\\_",
            // GitHub turns text with `://` or `www.` into a link.
            ':' if after.starts_with('/') => escaped += "\\:",
            '.' if ends_with_www(before) => escaped += "\\.",
            _ => escaped.push(character),
        }
    }
    escaped
}

fn ends_with_www(text: &str) -> bool {
    let start = text.len().saturating_sub("www".len());
    text.get(start..).is_some_and(|end| end.eq_ignore_ascii_case("www"))
}
