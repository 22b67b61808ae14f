//! Writes the plain-text report that a run prints when it ends.

use std::fmt::{Formatter, Result};

pub(crate) use super::terminal_case::describe_load;
use super::{
    answer::Answer,
    case_table::{CaseColumns, case_table},
    changes::comparison_table,
    detail::Detail,
    messages,
    order::SortedReport,
    properties::run_properties,
    report_table::ReportTable,
    server_tables::{ShownSettings, server_change_table, server_settings_table, server_table},
    tables::{detail_tables, gate_table, search_table},
    terminal_case::write_case,
    text_table::{Alignment, TextTable},
    verdict::{explain_verdict, verdict_label},
};
use crate::{
    analysis::{Summary, Verdict},
    text::escape_for_terminal,
};

/// A brief report shows at most this many of the gates that did not pass.
const MAX_BRIEF_GATES: usize = 8;
/// A brief report says why each capacity is no higher only if there are at most this many.
const MAX_BRIEF_REASONS: usize = 8;
/// With more cases than this, the start of even a brief report has left the screen when it ends.
const MAX_CASES_ON_SCREEN: usize = 16;

/// Writes the whole report.
pub(super) fn write(out: &mut Formatter, report: &SortedReport, detail: Detail) -> Result {
    let summary = &report.summary;
    let answer = Answer::new(summary);
    write_answer(out, summary, &answer, detail)?;
    write_list(out, "findings", &messages::findings(summary, detail))?;
    match detail {
        Detail::Brief => write_brief_results(out, summary)?,
        Detail::Full => write_full_results(out, report)?,
    }

    // The end of the output stays on the screen, so it says the most important things again.
    writeln!(out)?;
    if detail == Detail::Full || summary.cases.len() > MAX_CASES_ON_SCREEN {
        write_lines(out, answer.headline.iter().chain([&explain_verdict(summary)]))?;
    }
    writeln!(out, "verdict: {}", verdict_label(summary))
}

fn write_answer(out: &mut Formatter, summary: &Summary, answer: &Answer, detail: Detail) -> Result {
    write_lines(out, [&format!("{}: {}", summary.name, verdict_label(summary))])?;
    write_lines(out, &answer.headline)?;
    write_lines(out, [&explain_verdict(summary)])?;
    write_lines(out, &answer.problems)?;

    // The last column holds sentences, which would make every row of the table wrap.
    let mut table = answer.table.clone();
    let reasons = table.remove_last_column();
    write_table(out, &table)?;
    if !answer.best_choices.is_empty() {
        writeln!(out)?;
    }
    write_lines(out, &answer.best_choices)?;
    if detail == Detail::Brief && reasons.len() > MAX_BRIEF_REASONS {
        return Ok(());
    }
    let with_label = |(row, reason): (&Vec<String>, String)| match summary.capacity.len() {
        1 => reason,
        _ => format!("{}: {reason}", row[0]),
    };
    write_list(out, "why no higher", &Vec::from_iter(table.rows.iter().zip(reasons).map(with_label)))
}

/// Writes one table of the cases, and whatever went wrong.
fn write_brief_results(out: &mut Formatter, summary: &Summary) -> Result {
    let mut cases = case_table(summary, CaseColumns::FiguresAndOutcome);
    cases.notes.push("`--verbose` prints the rest, here or with `inferlab report`.".into());
    write_table(out, &cases)?;
    write_list(out, "errors", &messages::condensed_errors(summary))?;

    // A search is meant to try loads that fail, and the answer says why it stopped.
    if summary.search.is_empty() {
        let mut gates = gate_table(summary.gates.iter().filter(|gate| gate.verdict != Verdict::Pass));
        gates.title = "gates that did not pass".into();
        write_table(out, &gates.limited_to(MAX_BRIEF_GATES))?;
    }
    Ok(())
}

fn write_full_results(out: &mut Formatter, report: &SortedReport) -> Result {
    let summary = &report.summary;
    write_table(out, &server_table(summary))?;
    write_table(out, &server_settings_table(summary, ShownSettings::Distinguishing))?;
    write_table(out, &server_change_table(summary))?;
    write_properties(out, summary)?;
    for (case, stats) in summary.cases.iter().zip(&report.case_stats) {
        write_case(out, case, &stats.pooled)?;
    }
    // The run has shown its warnings already, but only one of each kind if it has many cases.
    if Detail::suited_to(summary) == Detail::Brief {
        write_list(out, "warnings", &summary.all_warnings())?;
    }

    write_table(out, &case_table(summary, CaseColumns::Figures))?;
    for table in detail_tables(summary) {
        write_table(out, &table)?;
    }
    write_table(out, &comparison_table(summary))?;
    write_table(out, &gate_table(&summary.gates))?;
    write_table(out, &search_table(summary))
}

fn write_properties(out: &mut Formatter, summary: &Summary) -> Result {
    let mut table = TextTable::with_columns([Alignment::Left; 2]);
    for (label, value) in run_properties(summary) {
        table.push_row([label, value]);
    }
    write!(out, "\nthis run\n{table}")
}

fn write_lines<'a>(out: &mut Formatter, lines: impl IntoIterator<Item = &'a String>) -> Result {
    lines.into_iter().try_for_each(|line| writeln!(out, "{}", escape_for_terminal(line)))
}

/// Writes sentences under a title, unless there are none.
fn write_list(out: &mut Formatter, title: &str, sentences: &[String]) -> Result {
    if !sentences.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    sentences.iter().try_for_each(|sentence| writeln!(out, "  {}", escape_for_terminal(sentence)))
}

/// Writes a table under its title, unless it has no rows.
fn write_table(out: &mut Formatter, table: &ReportTable) -> Result {
    if table.rows.is_empty() {
        return Ok(());
    }
    let mut text_table = TextTable::with_columns(table.alignments.iter().copied());
    text_table.push_row(&table.headings);
    for row in &table.rows {
        text_table.push_row(row);
    }
    write!(out, "\n{}\n{text_table}", escape_for_terminal(&table.title))?;
    table.notes.iter().try_for_each(|note| writeln!(out, "  {note}"))
}
