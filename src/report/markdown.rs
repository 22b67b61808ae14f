//! Renders `report.md` in GitHub Flavored Markdown, for a pull request or a job summary.

use super::{
    answer::Answer,
    case_table::{CaseColumns, case_table},
    changes::comparison_table,
    detail::Detail,
    messages,
    properties::run_properties,
    report_table::ReportTable,
    server_tables::{ShownSettings, server_change_table, server_settings_table, server_table},
    tables::{detail_tables, error_table, gate_table, search_table},
    text_table::Alignment,
    verdict::{explain_verdict, verdict_label},
};
use crate::{
    analysis::{Summary, Verdict},
    text::escape_for_terminal,
};

/// A table has at most this many rows, as GitHub refuses a job summary of more than 1 MiB.
const MAX_ROWS: usize = 250;

pub(super) fn render(summary: &Summary) -> String {
    let answer = Answer::new(summary);
    let mut blocks = vec![
        render_title(summary),
        answer.headline.map(|headline| format!("**{}**\n", escape(headline.trim_start()))).unwrap_or_default(),
        escape(&explain_verdict(summary)) + "\n",
        render_list("Problem", &answer.problems),
        render_table(answer.table),
        answer.best_choices.iter().map(|choice| escape(choice) + "\n").collect::<Vec<_>>().join("\n"),
        render_list("Finding", &messages::findings(summary, Detail::suited_to(summary))),
        render_list("Warning", &messages::warnings_beside_answer(summary)),
    ];

    let mut tables = vec![
        server_table(summary),
        server_settings_table(summary, ShownSettings::Distinguishing),
        server_change_table(summary),
        search_table(summary),
        gate_table(&summary.gates),
        case_table(summary, CaseColumns::Figures),
        comparison_table(summary),
    ];
    tables.extend(detail_tables(summary));
    tables.push(error_table(summary));
    blocks.extend(tables.into_iter().map(render_table));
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

fn render_list(label: &str, sentences: &[String]) -> String {
    sentences.iter().map(|sentence| format!("- **{label}:** {}\n", escape(sentence))).collect()
}

fn render_properties(summary: &Summary) -> String {
    run_properties(summary).iter().map(|(label, value)| format!("- {}: {}\n", escape(label), escape(value))).collect()
}

/// Renders a table under its title, or returns an empty string if the table has no rows.
fn render_table(table: ReportTable) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let table = table.limited_to(MAX_ROWS);
    let title = escape(&table.heading());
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
    let notes: String = table.notes.iter().map(|note| format!("\n{}\n", escape(note))).collect();
    format!("### {title}\n\n{header}|{delimiters}\n{body}{notes}")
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
