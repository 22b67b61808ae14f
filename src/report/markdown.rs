//! The report in GitHub's Markdown.

use super::grids::{self, ReportGrid};
use crate::{
    analysis::{Summary, Verdict},
    text::printable,
};

pub(super) fn render(summary: &Summary) -> String {
    let sign = match summary.verdict {
        Verdict::Pass if summary.has_no_gates() => "➖",
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Inconclusive | Verdict::Interrupted => "⚠️",
    };
    let mut blocks = vec![format!("## {sign} {}: {}\n", escape(&summary.name), grids::verdict(summary))];
    blocks.push(escape(&grids::headline(summary)) + "\n");
    blocks.push(summary.all_warnings().iter().map(|warning| format!("- **Warning:** {}\n", escape(warning))).collect());
    blocks.extend(grids::all(summary).iter().chain([&grids::errors(summary)]).map(table));
    blocks.push(
        grids::facts(summary).iter().map(|(label, text)| format!("- {}: {}\n", escape(label), escape(text))).collect(),
    );
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n") + "\n"
}

fn table(grid: &ReportGrid) -> String {
    if grid.rows.is_empty() {
        return String::new();
    }
    let line = |cells: &Vec<String>| {
        format!("| {} |\n", cells.iter().map(|cell| escape(cell)).collect::<Vec<_>>().join(" | "))
    };
    let rule: String = grid.numeric.iter().map(|&is_numeric| if is_numeric { "--:|" } else { "---|" }).collect();
    let title = grid.title[..1].to_uppercase() + &escape(&grid.title[1..]);
    format!("### {title}\n\n{}|{rule}\n{}", line(&grid.head), grid.rows.iter().map(line).collect::<String>())
}

/// Text that makes no markup, link, mention or table cell. It is never at the start of a line.
fn escape(text: &str) -> String {
    let (text, mut escaped) = (printable(text), String::new());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_inside_word = before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // Mentions and mail addresses are found after escapes are undone, so a word joiner breaks them.
            '@' => escaped += "@&#8288;",
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '$' | '#' | '!' => escaped.extend(['\\', c]),
            '_' if !is_inside_word => escaped += "\\_",
            ':' if after.starts_with('/') => escaped += "\\:",
            '.' if before.get(at.saturating_sub(3)..).is_some_and(|end| end.eq_ignore_ascii_case("www")) => {
                escaped += "\\."
            }
            _ => escaped.push(c),
        }
    }
    escaped
}
