//! Joins the overview and the folded details into one text that fits in a comment on GitHub.

use super::{details::details, overview::overview, syntax::Markdown};
use crate::report::order::SortedReport;

/// GitHub refuses a comment of "more than 65536 characters". Bytes are never fewer, and a job may add a line of its own.
const MAX_BYTES: usize = 65_000;

const FOLD_START: &str = "\n<details>\n<summary>The full report</summary>\n\n";
const FOLD_END: &str = "\n</details>\n";
const CUT_NOTICE: &str =
    "\nThe end of the full report is left out, to fit in a comment. report.html and summary.json have the rest.\n";

pub(in crate::report) fn render(report: &SortedReport) -> String {
    // The last blank line ends the fold's HTML block, so that text which is appended is read as Markdown.
    join(&overview(report), &details(&report.summary), MAX_BYTES - 1) + "\n"
}

fn join(overview: &Markdown, details: &Markdown, max_bytes: usize) -> String {
    let room = max_bytes - FOLD_START.len() - FOLD_END.len() - CUT_NOTICE.len();
    let visible = pieces_within(overview, room);
    let mut text = visible.concat();
    let folded = pieces_within(details, room - text.len());
    if !folded.is_empty() {
        text += &format!("{FOLD_START}{}{FOLD_END}", folded.concat());
    }
    if visible.len() < overview.pieces.len() || folded.len() < details.pieces.len() {
        text += CUT_NOTICE;
    }
    text
}

/// Returns as many of the first pieces as fit in `max_bytes`.
fn pieces_within(markdown: &Markdown, max_bytes: usize) -> &[String] {
    let mut bytes = 0;
    let fitting = markdown.pieces.iter().take_while(|piece| {
        bytes += piece.len();
        bytes <= max_bytes
    });
    &markdown.pieces[..fitting.count()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{report_table::ReportTable, text_table::Alignment};

    #[test]
    fn at_any_limit_the_text_fits_closes_its_fold_and_says_if_it_was_cut() {
        let table = ReportTable::new("table", [("heading", Alignment::Left)], vec![["größe".to_string()]; 9]);
        let mut overview = Markdown::default();
        overview.paragraph("The verdict.");
        let mut details = Markdown::default();
        details.titled_table(&table);
        details.titled_table(&table);
        let whole = join(&overview, &details, MAX_BYTES);
        assert!(!whole.contains(CUT_NOTICE));

        for max_bytes in 200..700 {
            let text = join(&overview, &details, max_bytes);
            assert!(text.len() <= max_bytes);
            assert!(text.starts_with("The verdict.\n"));
            assert!(text == whole || text.ends_with(CUT_NOTICE), "{text}");
            assert_eq!(text.matches("<details>").count(), text.matches("\n\n</details>\n").count());
            assert_eq!(text.matches("### Table").count(), text.matches("|---|\n| größe |\n").count());
        }
    }
}
