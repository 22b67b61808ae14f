//! Builds the table with the main figures of each case. Its text is not yet escaped.

use super::{
    changes::{describe_main_change, reference_name},
    check_cells::check_cell,
    numbers::{format_number, format_optional, format_percent},
    optional_cells::{abandoned_cell, rate_limited_cell},
    report_table::{ReportTable, VERDICT_HEADING},
    tail::{Tail, format_median},
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{CaseSummary, GateResult, Summary, Verdict},
    text::serialized_name,
};

/// Which of a report's tables stand beside the table of cases.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CaseColumns {
    /// The gates and the changes have tables of their own, which leaves room for all the main figures.
    Figures,
    /// This is the only table, so it has fewer figures, and sums up each case's gates and changes.
    FiguresAndOutcome,
    /// The gates have a table of their own, and this one is to be read at a glance.
    MainFigures,
}

/// Returns the gate with the worst verdict on a case, if any gate applies to it.
pub(super) fn worst_gate<'a>(summary: &'a Summary, case: &CaseSummary) -> Option<&'a GateResult> {
    let gates = summary.gates.iter().filter(|gate| gate.measured.case_key() == case.key());
    // Of equal verdicts, the last one is the maximum, and the spec's first gate is wanted.
    gates.rev().max_by_key(|gate| gate.verdict)
}

/// Returns a table with a row for each case.
pub(super) fn case_table(summary: &Summary, shown: CaseColumns) -> ReportTable {
    let tail = Tail::for_rows(summary.cases.iter().map(|case| &case.pooled.metrics));
    let change_heading = format!("against {}", reference_name(summary));
    let columns = [
        (VERDICT_HEADING, Left),
        ("case", Left),
        ("requests/s", Right),
        ("inputs/s", Right),
        ("output tok/s", Right),
        ("total tok/s", Right),
        ("TTFT", Right),
        (tail.name(), Right),
        ("TPOT", Right),
        (tail.name(), Right),
        ("ITL", Right),
        (tail.name(), Right),
        ("latency", Right),
        (tail.name(), Right),
        ("failed", Right),
        ("rate limited", Right),
        ("abandoned", Right),
        ("good", Right),
        ("goodput/s", Right),
        ("cost/M output tok", Right),
        ("output match", Right),
        ("accuracy", Right),
        ("valid JSON", Right),
        ("gate", Left),
        (&change_heading, Left),
    ];
    let is_alone = shown == CaseColumns::FiguresAndOutcome;
    let if_room = |cell: String| if shown == CaseColumns::Figures { cell } else { String::new() };
    let if_alone = |cell: Option<String>| cell.filter(|_| is_alone).unwrap_or_default();

    let row = |case: &CaseSummary| {
        let metrics = &case.pooled.metrics;
        let gate = worst_gate(summary, case).filter(|_| shown != CaseColumns::MainFigures);
        // Embeddings and rerank have no columns for the figures of generated text.
        let of_text = |cell: String| if metrics.inputs_per_s.is_some() { String::new() } else { cell };
        [
            gate.map(|gate| serialized_name(gate.verdict)).unwrap_or_default(),
            case.key().to_string(),
            format_optional(metrics.requests_per_s),
            metrics.inputs_per_s.map(format_number).unwrap_or_default(),
            of_text(format_optional(metrics.output_tokens_per_s)),
            if_room(format_optional(metrics.total_tokens_per_s)),
            of_text(format_median(metrics.ttft_ms)),
            of_text(tail.format(metrics.ttft_ms)),
            of_text(format_median(metrics.tpot_ms)),
            of_text(tail.format(metrics.tpot_ms)),
            if_room(of_text(format_median(metrics.itl_ms))),
            if_room(of_text(tail.format(metrics.itl_ms))),
            format_median(metrics.latency_ms),
            tail.format(metrics.latency_ms),
            case.pooled.requests.failed.to_string(),
            rate_limited_cell(summary, metrics),
            abandoned_cell(summary, case.pooled.requests),
            // These cells are empty instead of a dash, so that a run without an SLO or a reference has no such column.
            metrics.good_ratio.map(format_percent).unwrap_or_default(),
            if_room(metrics.goodput_per_s.map(format_number).unwrap_or_default()),
            if_room(metrics.cost_per_million_output_tokens.map(format_number).unwrap_or_default()),
            metrics.output_match.map(format_percent).unwrap_or_default(),
            check_cell(case.pooled.checks.accuracy),
            check_cell(case.pooled.checks.valid_json),
            if_alone(gate.filter(|gate| gate.verdict != Verdict::Pass).map(|gate| gate.measured.metric.clone())),
            if_alone(describe_main_change(summary, case)),
        ]
    };
    let title = format!("cases, with median and {} times in ms", tail.name());
    let mut table = ReportTable::new(&title, columns, summary.cases.iter().map(row));
    table.notes.extend(tail.note(&table.rows));
    table
}
