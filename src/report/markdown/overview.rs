//! Writes the top of the Markdown report: the verdict, its causes, the changes and the caveats, in a few lines.

use std::{ffi::OsStr, path::Path};

use super::{
    caveats::Caveats,
    outcomes::{Cause, Outcomes},
    syntax::{ListItem, Markdown, escape},
};
use crate::{
    analysis::{Summary, Verdict},
    report::{
        answer::Answer,
        case_table::{CaseColumns, case_table},
        changes::reference_name,
        order::SortedReport,
        problems::{problems, without_middle},
        report_table::ReportTable,
        verdict::{explain_verdict, verdict_label},
    },
};

/// The table of gates and changes has at most this many rows.
const MAX_OUTCOMES: usize = 8;
/// The table of capacities or of cases has at most this many rows.
const MAX_FIGURE_ROWS: usize = 6;
/// At most this many sentences of one kind are shown.
const MAX_OF_A_KIND: usize = 3;
/// More of the whole run's warnings are shown, as each may name another way in which the baseline differs.
const MAX_RUN_WARNINGS: usize = 6;
/// The longest sentence of a list, in characters.
const MAX_SENTENCE_LENGTH: usize = 450;
/// The longest name or cell of a table, in characters.
const MAX_NAME_LENGTH: usize = 120;

pub(super) fn overview(report: &SortedReport) -> Markdown {
    let summary = &report.summary;
    let answer = Answer::new(summary);
    let outcomes = Outcomes::new(summary);
    let causes = outcomes.causes();
    let shown_reasons = Vec::from_iter(causes.iter().take(MAX_OF_A_KIND).map(|cause| cause.gate.reason.as_str()));
    let caveats = Caveats::new(report, &shown_reasons);

    let mut markdown = Markdown::default();
    markdown.block([title(summary, &caveats)]);
    markdown.block(answer.headline.iter().map(|headline| format!("**{}**\n", escape(headline.trim_start()))));
    markdown.paragraph(&explain_verdict(summary));
    markdown.paragraph(&describe_reference(report));

    let mut reasons = ShortList::default();
    reasons.add(ListItem::each("Problem", problems(summary)), MAX_OF_A_KIND);
    reasons.add(causes.iter().map(cause_item).collect(), MAX_OF_A_KIND);
    reasons.write(&mut markdown);

    markdown.table(&with_short_cells(outcomes.table(MAX_OUTCOMES)));
    // If no load passed anywhere, the headline has said all that the capacities could.
    if answer.table.rows.is_empty() || summary.capacity.iter().any(|capacity| capacity.load.is_some()) {
        write_figures(&mut markdown, summary, &answer);
    }

    let mut warnings = ShortList::default();
    warnings.add(ListItem::each("Failed requests", caveats.errors), MAX_OF_A_KIND);
    warnings.add(ListItem::each("Warning", caveats.run_warnings), MAX_RUN_WARNINGS);
    warnings.add(ListItem::each("Doubt", caveats.doubts), MAX_OF_A_KIND);
    warnings.add(ListItem::each("Warning", caveats.other_warnings), MAX_OF_A_KIND);
    warnings.write(&mut markdown);
    markdown
}

/// Returns the heading. It is green only if every gate was judged and passed, and nothing weakens that.
fn title(summary: &Summary, caveats: &Caveats) -> String {
    let name = escape(&without_middle(&summary.name, MAX_NAME_LENGTH));
    let label = verdict_label(summary);
    let has_undecided_gate = summary.gates.iter().any(|gate| gate.verdict == Verdict::Inconclusive);
    let is_undecided = match summary.search.as_slice() {
        [] => has_undecided_gate,
        searches => searches.iter().any(|search| search.verdict == Verdict::Inconclusive),
    };
    match summary.verdict {
        Verdict::Fail => format!("## ❌ {name}: {label}\n"),
        Verdict::Inconclusive | Verdict::Interrupted => format!("## ⚠️ {name}: {label}\n"),
        Verdict::Pass if is_undecided => format!("## ⚠️ {name}: inconclusive, which the spec allows\n"),
        Verdict::Pass if summary.has_unjudged_gates() => format!("## ➖ {name}: no regression was checked\n"),
        Verdict::Pass if summary.has_no_gates() => format!("## ➖ {name}: {label}\n"),
        Verdict::Pass if caveats.weaken_a_pass() => format!("## ⚠️ {name}: {label}, with warnings\n"),
        Verdict::Pass => format!("## ✅ {name}: {label}\n"),
    }
}

/// Says how often the cases ran, and what they were compared with.
fn describe_reference(report: &SortedReport) -> String {
    let summary = &report.summary;
    let measured = format!("Measured {}{}", describe_repeats(summary), describe_tags(summary));
    let reference = match &summary.baseline {
        Some(folder) => describe_baseline(report, folder),
        None if summary.comparisons.is_empty() => return format!("{measured}, with nothing to compare against."),
        None => format!("the variant {}", reference_name(summary)),
    };
    if summary.comparisons.is_empty() {
        return format!("{measured}, but could not compare with {reference}.");
    }
    format!("{measured}, and compared with {reference}.")
}

/// Names the baseline's latest run by the last part of its folder. The full report has the whole path.
fn describe_baseline(report: &SortedReport, folder: &str) -> String {
    let name = Path::new(folder).file_name().and_then(OsStr::to_str).unwrap_or(folder);
    let tags = report.baseline.map(|baseline| describe_tags(&baseline.summary)).unwrap_or_default();
    let latest = without_middle(name, MAX_NAME_LENGTH) + &tags;
    match report.summary.baseline_runs.len() {
        0 | 1 => format!("the baseline {latest}"),
        runs => format!("a baseline of {runs} runs, of which the latest is {latest}"),
    }
}

/// Returns a run's tags in brackets after a space, or nothing if it has none.
fn describe_tags(summary: &Summary) -> String {
    let tags = Vec::from_iter(summary.tags.iter().map(|(key, value)| format!("{key} {value}")));
    if tags.is_empty() { String::new() } else { format!(" ({})", without_middle(&tags.join(", "), MAX_NAME_LENGTH)) }
}

fn describe_repeats(summary: &Summary) -> String {
    let counts = summary.cases.iter().map(|case| case.each_repeat().len());
    let fewest = counts.clone().min().unwrap_or(0);
    let most = counts.max().unwrap_or(0);
    let repeats = match most {
        1 => "1 repeat".into(),
        _ if fewest == most => format!("{most} repeats"),
        _ => format!("{fewest} to {most} repeats"),
    };
    match summary.cases.len() {
        1 => repeats,
        cases => format!("{cases} cases of {repeats}"),
    }
}

fn cause_item(cause: &Cause) -> ListItem {
    let label = if cause.gate.verdict == Verdict::Fail { "Failed" } else { "Undecided" };
    ListItem { label, text: cause.describe() }
}

fn write_figures(markdown: &mut Markdown, summary: &Summary, answer: &Answer) {
    if summary.comparisons.is_empty() {
        markdown.table(&with_short_cells(figure_table(summary, answer)));
    }
    for choice in answer.best_choices.iter().take(MAX_OF_A_KIND) {
        markdown.paragraph(&without_middle(choice, MAX_SENTENCE_LENGTH));
    }
    if answer.best_choices.len() > MAX_OF_A_KIND {
        markdown.paragraph(&format!("And the choices for {} more.", summary.best.len() - MAX_OF_A_KIND));
    }
}

/// Returns the main figures of a run without a reference: its capacities if it looked for them, and else its cases.
fn figure_table(summary: &Summary, answer: &Answer) -> ReportTable {
    let mut table = answer.table.clone();
    if table.rows.is_empty() {
        table = case_table(summary, CaseColumns::MainFigures);
        table.notes.insert(0, format!("{}.", table.heading()));
    } else {
        // The last column holds sentences, which would make every row wrap.
        table.remove_last_column();
    }
    if table.rows.len() > MAX_FIGURE_ROWS {
        if let Some(column) = table.headings.iter().position(|heading| heading == "choice") {
            table.rows.sort_by_key(|row| row[column].is_empty());
        }
        let others = table.rows.split_off(MAX_FIGURE_ROWS);
        table.notes.insert(0, format!("And {} more.", others.len()));
    }
    table.notes = Vec::from_iter((!table.notes.is_empty()).then(|| table.notes.join(" ")));
    table
}

fn with_short_cells(mut table: ReportTable) -> ReportTable {
    for cell in table.rows.iter_mut().flatten() {
        *cell = without_middle(cell, MAX_NAME_LENGTH);
    }
    table
}

/// A list that has only the first few items of each kind, and counts the others.
#[derive(Default)]
struct ShortList {
    items: Vec<ListItem>,
    omitted: usize,
}

impl ShortList {
    fn add(&mut self, items: Vec<ListItem>, max_items: usize) {
        self.omitted += items.len().saturating_sub(max_items);
        let shorten = |item: ListItem| ListItem { text: without_middle(&item.text, MAX_SENTENCE_LENGTH), ..item };
        self.items.extend(items.into_iter().take(max_items).map(shorten));
    }

    fn write(&self, markdown: &mut Markdown) {
        markdown.list(&self.items);
        if self.omitted > 0 {
            markdown.paragraph(&format!("And {} more.", self.omitted));
        }
    }
}
