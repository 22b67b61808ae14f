//! Renders `summary.csv`, with a row for each case and a column for each metric, and `breakdowns.csv`, with a row
//! for each group of each case.
//!
//! A metric that was not measured has an empty cell. Scripts may find columns by their position, so a new column always
//! goes at the end. Only the columns of a sweep's keys, whose number varies, come after it.

use serde_json::Value;

use crate::{
    analysis::{CaseSummary, RequestCounts, Summary},
    case_key::Point,
    metric::{CheckCounts, CheckFigures, Metric, Scalar, Series, Statistic, Tag},
    text::escape_for_terminal,
};

/// The columns that come before the metrics.
const LEADING_COLUMNS: [&str; 8] = ["name", "case", "variant", "model", "attempted", "ok", "failed", "first_error"];
/// The metrics whose columns come after `rows_passed_over` and `abandoned`. A series stands for all its statistics.
const SECOND_METRICS: [Metric; 5] = [
    Metric::Scalar(Scalar::RateLimitedRatio),
    Metric::Scalar(Scalar::InputsPerSecond),
    Metric::Scalar(Scalar::IdealCachedRatio),
    Metric::Scalar(Scalar::SessionsPerSecond),
    Metric::Series(Series::Session, Statistic::Count),
];
/// The columns that come after those metrics.
const SESSION_COLUMNS: [&str; 5] =
    ["skipped", "sessions_started", "sessions_completed", "sessions_failed", "sessions_cut_off"];
/// The columns of the server's own figures, which come after those of the sessions.
const SERVER_COLUMNS: [&str; 10] = [
    "server.queue_depth.mean",
    "server.queue_depth.max",
    "server.running.mean",
    "server.running.max",
    "server.kv_cache_usage.mean",
    "server.kv_cache_usage.max",
    "server.prefix_hit_ratio",
    "server.preemptions",
    "server.speculative_acceptance",
    "server.energy_j",
];
/// The metrics whose columns come after those.
const THIRD_METRICS: [Metric; 3] = [
    Metric::Scalar(Scalar::OutputTokensPerSecondPerDevice),
    Metric::Scalar(Scalar::CostPerMillionOutputTokens),
    Metric::Series(Series::OutputTokensPerSecondPerUser, Statistic::Count),
];
/// The columns of the output checks' counts, which come after those metrics.
const CHECK_COLUMNS: [&str; 4] = ["accuracy_checked", "accuracy_cut_off", "valid_json_checked", "valid_json_cut_off"];
/// The metrics whose columns come last. A new metric goes at the end of this list.
const TRAILING_METRICS: [Metric; 2] = [Metric::Scalar(Scalar::Accuracy), Metric::Scalar(Scalar::ValidJsonRatio)];
/// The columns of `breakdowns.csv` that come before the metrics.
const LEADING_BREAKDOWN_COLUMNS: [&str; 9] =
    ["name", "case", "variant", "by", "value", "attempted", "ok", "failed", "abandoned"];

pub(super) fn render(summary: &Summary) -> String {
    let metrics = first_metrics();
    let mut rows = vec![header_row(summary, &metrics)];
    rows.extend(summary.cases.iter().map(|case| case_row(summary, case, &metrics)));
    to_csv(rows)
}

pub(super) fn render_breakdowns(summary: &Summary) -> String {
    let has_column =
        |metric: &Metric| !metric.has_tag(Tag::WholeCase) && *metric != Metric::Scalar(Scalar::OutputMatch);
    let metrics: Vec<Metric> = first_metrics().into_iter().chain(expand(&SECOND_METRICS)).filter(has_column).collect();
    let third_metrics: Vec<Metric> = expand(&THIRD_METRICS).into_iter().filter(has_column).collect();
    let trailing_metrics: Vec<Metric> = expand(&TRAILING_METRICS).into_iter().filter(has_column).collect();

    let mut header = Vec::from(LEADING_BREAKDOWN_COLUMNS.map(String::from));
    header.extend(metrics.iter().map(Metric::to_string));
    header.push("skipped".into());
    header.extend(third_metrics.iter().map(Metric::to_string));
    header.extend(CHECK_COLUMNS.map(String::from));
    header.extend(trailing_metrics.iter().map(Metric::to_string));
    header.extend(point_headings(summary));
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
                row.extend(third_metrics.iter().map(|&metric| number_cell(group.value_of(metric))));
                row.extend(check_cells(group.checks));
                row.extend(trailing_metrics.iter().map(|&metric| number_cell(group.value_of(metric))));
                row.extend(point_cells(summary, case));
                rows.push(row);
            }
        }
    }
    to_csv(rows)
}

/// Returns the metrics whose columns come between the leading ones and `rows_passed_over`.
fn first_metrics() -> Vec<Metric> {
    let later = [expand(&SECOND_METRICS), expand(&THIRD_METRICS), expand(&TRAILING_METRICS)].concat();
    let mut metrics: Vec<Metric> = Metric::all().filter(|metric| !later.contains(metric)).collect();
    metrics.sort_by_key(was_added_later);
    metrics
}

/// Replaces each series with all its statistics.
fn expand(metrics: &[Metric]) -> Vec<Metric> {
    let statistics_of = |metric| match metric {
        Metric::Series(series, _) => {
            Statistic::ALL.iter().map(|&statistic| Metric::Series(series, statistic)).collect()
        }
        Metric::Scalar(_) => vec![metric],
    };
    metrics.iter().copied().flat_map(statistics_of).collect()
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

fn header_row(summary: &Summary, metrics: &[Metric]) -> Vec<String> {
    let mut row = Vec::from(LEADING_COLUMNS.map(String::from));
    row.extend(metrics.iter().map(Metric::to_string));
    row.extend(["rows_passed_over", "abandoned"].map(String::from));
    row.extend(expand(&SECOND_METRICS).iter().map(Metric::to_string));
    row.extend(SESSION_COLUMNS.map(String::from));
    row.extend(SERVER_COLUMNS.map(String::from));
    row.extend(expand(&THIRD_METRICS).iter().map(Metric::to_string));
    row.extend(CHECK_COLUMNS.map(String::from));
    row.extend(expand(&TRAILING_METRICS).iter().map(Metric::to_string));
    row.extend(point_headings(summary));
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
    row.extend(expand(&SECOND_METRICS).into_iter().map(|metric| number_cell(case.pooled.value(metric))));
    row.push(requests.skipped.to_string());
    let sessions = case.pooled.sessions.unwrap_or_default();
    row.extend(
        [sessions.started, sessions.completed, sessions.failed, sessions.cut_off].map(|count| count.to_string()),
    );
    row.extend(server_figures(case).map(number_cell));
    row.extend(expand(&THIRD_METRICS).into_iter().map(|metric| number_cell(case.pooled.value(metric))));
    row.extend(check_cells(case.pooled.checks));
    row.extend(expand(&TRAILING_METRICS).into_iter().map(|metric| number_cell(case.pooled.value(metric))));
    row.extend(point_cells(summary, case));
    row
}

/// Returns the cell of each of `CHECK_COLUMNS`.
fn check_cells(checks: CheckFigures) -> impl Iterator<Item = String> {
    let cells_of = |counts: Option<CheckCounts>| {
        counts.map(|counts| [counts.checked, counts.cut_off].map(|count| count.to_string())).unwrap_or_default()
    };
    [checks.accuracy, checks.valid_json].into_iter().flat_map(cells_of)
}

/// Returns the figure of each of `SERVER_COLUMNS`.
fn server_figures(case: &CaseSummary) -> [Option<f64>; SERVER_COLUMNS.len()] {
    let server = case.server.clone().unwrap_or_default();
    [
        server.queue_depth.map(|gauge| gauge.mean),
        server.queue_depth.map(|gauge| gauge.max),
        server.running.map(|gauge| gauge.mean),
        server.running.map(|gauge| gauge.max),
        server.kv_cache_usage.map(|gauge| gauge.mean),
        server.kv_cache_usage.map(|gauge| gauge.max),
        server.prefix_hit_ratio,
        server.preemptions,
        server.speculative_acceptance,
        server.energy_j,
    ]
}

fn swept_keys(summary: &Summary) -> impl Iterator<Item = &String> {
    summary.points.first().into_iter().flat_map(|first| first.point.0.keys())
}

fn point_headings(summary: &Summary) -> Vec<String> {
    swept_keys(summary).map(|key| text_cell(&format!("point.{key}"))).collect()
}

fn point_cells(summary: &Summary, case: &CaseSummary) -> Vec<String> {
    let cell = |key: &String| match case.point.as_ref().and_then(|point| point.0.get(key)) {
        // A negative number is no formula.
        Some(Value::Number(number)) => number.to_string(),
        Some(value) => text_cell(&Point::value_text(value)),
        None => String::new(),
    };
    swept_keys(summary).map(cell).collect()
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
