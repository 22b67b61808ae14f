//! Writes the changes of a history for a terminal.

use std::fmt::{Formatter, Result};

use super::wording::{Event, HistoryView, counted, list_names, start_of};
use crate::{
    analysis::history::HistorySummary,
    report::text_table::{Alignment, TextTable},
    text::escape_for_terminal,
};

/// A list of what was left out or set apart has at most this many lines, and ends with the latest runs.
const MAX_LISTED: usize = 10;

pub(crate) fn write_history(out: &mut Formatter, summary: &HistorySummary) -> Result {
    for history in HistoryView::all(summary) {
        if history.index > 0 {
            writeln!(out)?;
        }
        write_line(out, &format!("{}: {}", history.title(), history.extent()))?;
        for sentence in history.difference().into_iter().chain([history.answer()]) {
            write_line(out, &sentence)?;
        }
        for event in history.events() {
            write_event(out, summary, &event)?;
        }
        let omissions = history.omissions().into_iter().rev().map(|omission| {
            let runs = Vec::from_iter(omission.runs.iter().map(|&run| summary.runs[run].folder.clone()));
            let [runs, cases, metrics] = [runs, omission.cases, omission.metrics].map(|names| list_names(&names));
            format!("{runs} ({cases}: {metrics}): {}", omission.reason)
        });
        write_list(out, "figures left out", omissions.collect())?;
    }

    if summary.histories.is_empty() {
        writeln!(out, "Nothing can be said yet: every run is set apart.")?;
    }
    let set_apart = summary.runs.iter().filter_map(|run| Some(format!("{}: {}", run.folder, run.set_apart.as_ref()?)));
    write_list(out, &format!("{} set apart", counted(summary.set_apart_count(), "run")), set_apart.collect())
}

fn write_event(out: &mut Formatter, summary: &HistorySummary, event: &Event) -> Result {
    let mut runs = TextTable::with_columns([Alignment::Left; 4]);
    for (label, index) in event.run_labels().into_iter().zip([event.first().previous_run, event.first().run]) {
        let run = &summary.runs[index];
        runs.push_row([label, &run.folder, &start_of(run), &run.tags.to_string()]);
    }
    let contents = event.table();
    let mut changes = TextTable::with_columns(contents.alignments);
    for row in [contents.headings].iter().chain(&contents.rows) {
        changes.push_row(row);
    }
    write!(out, "\n{}\n{runs}\n{changes}", contents.title)?;
    contents.notes.iter().try_for_each(|note| writeln!(out, "  {}", escape_for_terminal(note)))
}

fn write_list(out: &mut Formatter, title: &str, lines: Vec<String>) -> Result {
    if lines.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    let omitted = lines.len().saturating_sub(MAX_LISTED);
    if omitted > 0 {
        writeln!(out, "  {omitted} earlier ones are on the page and in `--json`.")?;
    }
    lines[omitted..].iter().try_for_each(|line| writeln!(out, "  {}", escape_for_terminal(line)))
}

fn write_line(out: &mut Formatter, line: &str) -> Result {
    writeln!(out, "{}", escape_for_terminal(line))
}
