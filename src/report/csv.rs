//! Renders `summary.csv`, with a row for each case and a column for each metric, and `breakdowns.csv`, with a row
//! for each group of each case.
//!
//! A metric that was not measured has an empty cell. Scripts may find columns by their position, so a new column always
//! goes at the end.

use crate::{
    analysis::{CaseSummary, RequestCounts, Summary},
    metric::{Metric, Scalar, Series, Statistic, Tag},
    text::escape_for_terminal,
};

/// The columns that come before the metrics.
const LEADING_COLUMNS: [&str; 8] = ["name", "case", "variant", "model", "attempted", "ok", "failed", "first_error"];
/// The metrics whose columns come after `rows_passed_over` and `abandoned`. A new metric goes at the end of this list.
/// A series stands for all its statistics.
const TRAILING_METRICS: [Metric; 8] = [
    Metric::Scalar(Scalar::RateLimitedRatio),
    Metric::Scalar(Scalar::InputsPerSecond),
    Metric::Scalar(Scalar::IdealCachedRatio),
    Metric::Scalar(Scalar::SessionsPerSecond),
    Metric::Series(Series::Session, Statistic::Count),
    Metric::Scalar(Scalar::OutputTokensPerSecondPerDevice),
    Metric::Scalar(Scalar::CostPerMillionOutputTokens),
    Metric::Series(Series::OutputTokensPerSecondPerUser, Statistic::Count),
];
/// The columns that come after those metrics.
const SESSION_COLUMNS: [&str; 5] =
    ["skipped", "sessions_started", "sessions_completed", "sessions_failed", "sessions_cut_off"];
/// The columns of `breakdowns.csv` that come before the metrics.
const LEADING_BREAKDOWN_COLUMNS: [&str; 9] =
    ["name", "case", "variant", "by", "value", "attempted", "ok", "failed", "abandoned"];

pub(super) fn render(summary: &Summary) -> String {
    let metrics = middle_metrics();
    let mut rows = vec![header_row(&metrics)];
    rows.extend(summary.cases.iter().map(|case| case_row(summary, case, &metrics)));
    to_csv(rows)
}

pub(super) fn render_breakdowns(summary: &Summary) -> String {
    let mut metrics = [middle_metrics(), trailing_metrics()].concat();
    metrics.retain(|metric| !metric.has_tag(Tag::WholeCase) && *metric != Metric::Scalar(Scalar::OutputMatch));

    let mut header = Vec::from(LEADING_BREAKDOWN_COLUMNS.map(String::from));
    header.extend(metrics.iter().map(Metric::to_string));
    header.push("skipped".into());
    let mut rows = vec![header];
    for case in &summary.cases {
        for (dimension, groups) in &case.breakdowns {
            for group in groups {
                let variant = case.variant.as_deref().unwrap_or_default();
                let RequestCounts { attempted, ok, failed, abandoned, skipped, .. } = group.requests;
                let mut row =
                    Vec::from([&*summary.name, &case.name, variant, dimension.name(), &group.value].map(text_cell));
                row.extend([attempted, ok, failed, abandoned].map(|count| count.to_string()));
                row.extend(metrics.iter().map(|&metric| number_cell(group.value_of(metric))));
                row.push(skipped.to_string());
                rows.push(row);
            }
        }
    }
    to_csv(rows)
}

/// Returns the metrics whose columns come between the leading ones and `rows_passed_over`.
fn middle_metrics() -> Vec<Metric> {
    let trailing = trailing_metrics();
    let mut metrics: Vec<Metric> = Metric::all().filter(|metric| !trailing.contains(metric)).collect();
    metrics.sort_by_key(was_added_later);
    metrics
}

fn trailing_metrics() -> Vec<Metric> {
    let expand = |metric| match metric {
        Metric::Series(series, _) => {
            Statistic::ALL.iter().map(|&statistic| Metric::Series(series, statistic)).collect()
        }
        Metric::Scalar(_) => vec![metric],
    };
    TRAILING_METRICS.into_iter().flat_map(expand).collect()
}

fn to_csv(rows: Vec<Vec<String>>) -> String {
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
    row.extend(["rows_passed_over", "abandoned"].map(String::from));
    row.extend(trailing_metrics().iter().map(Metric::to_string));
    row.extend(SESSION_COLUMNS.map(String::from));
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
        row.push(number_cell(case.pooled.value(metric)));
    }
    row.extend([dropped_rows, requests.abandoned].map(|count| count.to_string()));
    row.extend(trailing_metrics().into_iter().map(|metric| number_cell(case.pooled.value(metric))));
    row.push(requests.skipped.to_string());
    let sessions = case.pooled.sessions.unwrap_or_default();
    row.extend(
        [sessions.started, sessions.completed, sessions.failed, sessions.cut_off].map(|count| count.to_string()),
    );
    row
}

fn number_cell(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}

/// Escapes text for a cell. A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe.
fn text_cell(text: &str) -> String {
    let text = escape_for_terminal(text);
    let looks_like_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if looks_like_formula { format!("'{text}") } else { text }
}
