//! Builds a table for each breakdown, such as the figures by replica. Its text is not yet escaped.

use super::{
    check_cells::check_cell,
    numbers::{format_number, format_optional, format_percent},
    optional_cells::{abandoned_cell, rate_limited_cell, skipped_cell},
    report_table::ReportTable,
    tail::{Tail, format_median},
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{CaseSummary, GroupSummary, Summary},
    metric::Dimension,
};

/// A table shows at most this many groups of each case.
const MAX_GROUPS_PER_CASE: usize = 12;

/// Returns a table with the main metrics of each group of each case. It has no rows if no case has this breakdown.
pub(super) fn breakdown_table(summary: &Summary, dimension: Dimension) -> ReportTable {
    let all_groups = summary.cases.iter().filter_map(|case| case.breakdowns.get(&dimension)).flatten();
    let tail = Tail::for_rows(all_groups.map(|group| &group.metrics));
    let columns = [
        ("case", Left),
        (dimension.name(), Left),
        ("requests", Right),
        ("requests/s", Right),
        ("inputs/s", Right),
        ("output tok/s", Right),
        ("TTFT", Right),
        (tail.name(), Right),
        ("TPOT", Right),
        (tail.name(), Right),
        ("latency", Right),
        (tail.name(), Right),
        ("failed", Right),
        ("rate limited", Right),
        ("abandoned", Right),
        ("skipped", Right),
        ("good", Right),
        ("accuracy", Right),
        ("valid JSON", Right),
    ];
    let row = |case: &CaseSummary, group: &GroupSummary| {
        let metrics = &group.metrics;
        // Embeddings and rerank have no columns for the figures of generated text.
        let of_text = |cell: String| if metrics.inputs_per_s.is_some() { String::new() } else { cell };
        [
            case.key().to_string(),
            group.value.clone(),
            group.requests.attempted.to_string(),
            format_optional(metrics.requests_per_s),
            metrics.inputs_per_s.map(format_number).unwrap_or_default(),
            of_text(format_optional(metrics.output_tokens_per_s)),
            of_text(format_median(metrics.ttft_ms)),
            of_text(tail.format(metrics.ttft_ms)),
            of_text(format_median(metrics.tpot_ms)),
            of_text(tail.format(metrics.tpot_ms)),
            format_median(metrics.latency_ms),
            tail.format(metrics.latency_ms),
            group.requests.failed.to_string(),
            rate_limited_cell(summary, metrics),
            abandoned_cell(summary, group.requests),
            skipped_cell(summary, group.requests),
            metrics.good_ratio.map(format_percent).unwrap_or_default(),
            check_cell(group.checks.accuracy),
            check_cell(group.checks.valid_json),
        ]
    };

    let mut rows = Vec::new();
    let mut most_groups = 0;
    for case in &summary.cases {
        let Some(groups) = case.breakdowns.get(&dimension) else { continue };
        most_groups = most_groups.max(groups.len());
        rows.extend(groups_to_show(groups).into_iter().map(|group| row(case, group)));
    }
    let title = format!("by {}, with median and {} times in ms", dimension.name(), tail.name());
    let mut table = ReportTable::new(&title, columns, rows);
    table.notes.extend(tail.note(&table.rows));
    if most_groups > MAX_GROUPS_PER_CASE {
        table.notes.push(format!(
            "Each case shows the {MAX_GROUPS_PER_CASE} with the most failures, and then the highest latency. breakdowns.csv has all {most_groups}."
        ));
    }
    table
}

/// Returns all the groups if they are few, and else the worst ones.
fn groups_to_show(groups: &[GroupSummary]) -> Vec<&GroupSummary> {
    let mut shown: Vec<&GroupSummary> = groups.iter().collect();
    if shown.len() > MAX_GROUPS_PER_CASE {
        let latency_ms = |group: &GroupSummary| group.metrics.latency_ms.map_or(0.0, |latency| latency.p50);
        shown.sort_by(|a, b| b.requests.failed.cmp(&a.requests.failed).then(latency_ms(b).total_cmp(&latency_ms(a))));
        shown.truncate(MAX_GROUPS_PER_CASE);
    }
    shown
}
