//! Renders `report.md` in GitHub Flavored Markdown, for a pull request or a job summary.

use super::{
    properties::run_properties,
    report_table::ReportTable,
    tables::{error_table, result_tables},
    text_table::Alignment,
    verdict::{headline, verdict_label},
};
use crate::{
    analysis::{Summary, Verdict},
    text::escape_for_terminal,
};

pub(super) fn render(summary: &Summary) -> String {
    let mut blocks = vec![render_title(summary), escape(&headline(summary)) + "\n", render_warnings(summary)];
    blocks.extend(result_tables(summary).iter().map(render_table));
    blocks.push(render_table(&error_table(summary)));
    blocks.push(render_properties(summary));

    blocks.retain(|block| !block.is_empty());
    blocks.join("\n") + "\n"
}

fn render_title(summary: &Summary) -> String {
    let icon = match summary.verdict {
        Verdict::Pass if summary.has_no_gates() => "➖",
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Inconclusive | Verdict::Interrupted => "⚠️",
    };
    format!("## {icon} {}: {}\n", escape(&summary.name), verdict_label(summary))
}

fn render_warnings(summary: &Summary) -> String {
    summary.all_warnings().iter().map(|warning| format!("- **Warning:** {}\n", escape(warning))).collect()
}

fn render_properties(summary: &Summary) -> String {
    run_properties(summary).iter().map(|(label, value)| format!("- {}: {}\n", escape(label), escape(value))).collect()
}

/// Renders a table under its title, or returns an empty string if the table has no rows.
fn render_table(table: &ReportTable) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let (first_letter, rest) = table.title.split_at(1);
    let title = first_letter.to_uppercase() + &escape(rest);
    let header = render_row(&table.headings);
    let delimiters: String = table
        .alignments
        .iter()
        .map(|alignment| match alignment {
            Alignment::Left => "---|",
            Alignment::Right => "--:|",
        })
        .collect();
    let body: String = table.rows.iter().map(|row| render_row(row)).collect();
    let note = table.note.as_ref().map(|note| format!("\n{}\n", escape(note))).unwrap_or_default();
    format!("### {title}\n\n{header}|{delimiters}\n{body}{note}")
}

fn render_row(cells: &[String]) -> String {
    let escaped: Vec<String> = cells.iter().map(|cell| escape(cell)).collect();
    format!("| {} |\n", escaped.join(" | "))
}

/// Escapes text so that it cannot form markup, a link, a mention or a new table cell.
///
/// Untrusted text must not start a line, since markup that only works there, such as a list marker, is not escaped.
fn escape(text: &str) -> String {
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
