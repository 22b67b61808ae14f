//! Renders `summary.csv`, with a row for each case and a column for each metric.
//!
//! A metric that was not measured has an empty cell. Scripts may find columns by their position, so a new column always
//! goes at the end.

use crate::{
    analysis::{CaseSummary, Summary},
    metric::{Metric, Scalar, Series},
    text::escape_for_terminal,
};

/// The columns that come before the metrics.
const LEADING_COLUMNS: [&str; 8] = ["name", "case", "variant", "model", "attempted", "ok", "failed", "first_error"];

pub(super) fn render(summary: &Summary) -> String {
    let mut metrics: Vec<Metric> = Metric::all().collect();
    metrics.sort_by_key(was_added_later);

    let mut rows = vec![header_row(&metrics)];
    rows.extend(summary.cases.iter().map(|case| case_row(summary, case, &metrics)));

    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).expect("writing to memory cannot fail, and the rows are equally long");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// Returns whether a metric's column was added after the first release, and so comes after the other metrics.
fn was_added_later(metric: &Metric) -> bool {
    matches!(
        metric,
        Metric::Series(Series::AnswerTtft, _)
            | Metric::Scalar(
                Scalar::SteadyRequestsPerSecond | Scalar::SteadyOutputTokensPerSecond | Scalar::InputsPerSecond
            )
    )
}

fn header_row(metrics: &[Metric]) -> Vec<String> {
    let mut row = Vec::from(LEADING_COLUMNS.map(String::from));
    row.extend(metrics.iter().map(Metric::to_string));
    row.push("rows_passed_over".into());
    row
}

fn case_row(summary: &Summary, case: &CaseSummary, metrics: &[Metric]) -> Vec<String> {
    let target = summary.target_of(case);
    let requests = case.pooled.requests;
    let first_error = case.errors.first().map_or("", |group| &group.message);
    let dropped_rows: u64 = summary.population.dropped.values().sum();

    let mut row = vec![
        text_cell(&summary.name),
        text_cell(&case.name),
        text_cell(case.variant.as_deref().unwrap_or_default()),
        text_cell(target.model.as_deref().unwrap_or_default()),
        requests.attempted.to_string(),
        requests.ok.to_string(),
        requests.failed.to_string(),
        text_cell(first_error),
    ];
    for &metric in metrics {
        row.push(case.pooled.value(metric).map_or(String::new(), |value| value.to_string()));
    }
    row.push(dropped_rows.to_string());
    row
}

/// Escapes text for a cell. A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe.
fn text_cell(text: &str) -> String {
    let text = escape_for_terminal(text);
    let looks_like_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if looks_like_formula { format!("'{text}") } else { text }
}
