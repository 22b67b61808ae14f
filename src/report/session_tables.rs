//! Builds the tables of sessions, of turns and of the prefix cache. Their text is not yet escaped.

use super::{
    check_cells::check_cell,
    numbers::{NOT_MEASURED, format_optional, format_percent},
    optional_cells::{abandoned_cell, skipped_cell},
    report_table::ReportTable,
    tail::{Tail, format_median},
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{CaseSummary, GroupSummary, Summary},
    metric::{Dimension, Metrics},
    spec::Pace,
};

/// A smaller ideal share than this comes from prompts that start alike by chance.
const MIN_IDEAL_RATIO: f64 = 0.01;
/// The ideal share is partly an estimate, which a cache that started empty may exceed by this much.
const MAX_EXCESS_OVER_IDEAL: f64 = 0.02;

/// Returns a load of sessions in words, such as `16 sessions` or `2 sessions/s`.
pub(super) fn describe_session_load(pace: Pace) -> String {
    match pace {
        Pace::Closed { concurrency: 1 } => "1 session".into(),
        Pace::Closed { concurrency } => format!("{concurrency} sessions"),
        Pace::Open { rate, .. } => format!("{rate} sessions/s"),
        Pace::Ramp { ramp, .. } => format!("{} to {} sessions/s", ramp.from.0, ramp.to.0),
        Pace::Trace { trace, .. } => format!("the sessions' own times at speed {}", trace.speed),
    }
}

/// Returns a table with a row for each case that has sessions.
pub(super) fn session_table(summary: &Summary) -> ReportTable {
    let columns = [
        ("case", Left),
        ("load", Left),
        ("started", Right),
        ("completed", Right),
        ("failed", Right),
        ("abandoned", Right),
        ("cut off", Right),
        ("skipped turns", Right),
        ("sessions/s", Right),
        ("session time", Right),
    ];
    let row = |case: &CaseSummary| {
        let sessions = case.pooled.sessions?;
        let has_abandoned = !abandoned_cell(summary, case.pooled.requests).is_empty();
        Some([
            case.key().to_string(),
            describe_session_load(case.load.pace),
            sessions.started.to_string(),
            sessions.completed.to_string(),
            sessions.failed.to_string(),
            if has_abandoned { sessions.abandoned.to_string() } else { String::new() },
            sessions.cut_off.to_string(),
            skipped_cell(summary, case.pooled.requests),
            format_optional(case.pooled.metrics.sessions_per_s),
            format_median(case.pooled.metrics.session_ms),
        ])
    };
    ReportTable::new(
        "sessions, with their median time in ms without pauses",
        columns,
        summary.cases.iter().filter_map(row),
    )
}

/// Returns a table with a row for each group of turns of each case, in order.
pub(super) fn turn_table(summary: &Summary) -> ReportTable {
    let all_groups = summary.cases.iter().filter_map(|case| case.breakdowns.get(&Dimension::Turn)).flatten();
    let tail = Tail::for_rows(all_groups.map(|group| &group.metrics));
    let columns = [
        ("case", Left),
        ("turn", Left),
        ("requests", Right),
        ("input tokens", Right),
        ("cached", Right),
        ("ideal", Right),
        ("TTFT", Right),
        (tail.name(), Right),
        ("TPOT", Right),
        (tail.name(), Right),
        ("latency", Right),
        (tail.name(), Right),
        ("failed", Right),
        ("skipped", Right),
        ("abandoned", Right),
        ("good", Right),
        ("valid JSON", Right),
    ];
    let row = |case: &CaseSummary, group: &GroupSummary| {
        let metrics = &group.metrics;
        [
            case.key().to_string(),
            group.value.clone(),
            group.requests.attempted.to_string(),
            metrics.input_tokens.map_or(NOT_MEASURED.into(), |tokens| tokens.p50.to_string()),
            format_share(metrics.cached_ratio),
            format_share(metrics.ideal_cached_ratio),
            format_median(metrics.ttft_ms),
            tail.format(metrics.ttft_ms),
            format_median(metrics.tpot_ms),
            tail.format(metrics.tpot_ms),
            format_median(metrics.latency_ms),
            tail.format(metrics.latency_ms),
            group.requests.failed.to_string(),
            skipped_cell(summary, group.requests),
            abandoned_cell(summary, group.requests),
            metrics.good_ratio.map(format_percent).unwrap_or_default(),
            check_cell(group.checks.valid_json),
        ]
    };
    let mut rows = Vec::new();
    for case in &summary.cases {
        rows.extend(case.breakdowns.get(&Dimension::Turn).into_iter().flatten().map(|group| row(case, group)));
    }
    let title = format!("by turn, with median lengths, and median and {} times in ms", tail.name());
    let mut table = ReportTable::new(&title, columns, rows);
    table.notes.extend(tail.note(&table.rows));
    table
}

/// Returns a table with a row for each case whose prompts have anything to reuse, or whose server did reuse some.
pub(super) fn cache_table(summary: &Summary) -> ReportTable {
    let columns = [("case", Left), ("cached", Right), ("ideal", Right), ("outcome", Left)];
    let row = |case: &CaseSummary| {
        let metrics = &case.pooled.metrics;
        let outcome = describe_reuse(metrics)?;
        let cached = format_share(metrics.cached_ratio);
        Some([case.key().to_string(), cached, format_share(metrics.ideal_cached_ratio), outcome])
    };
    ReportTable::new("prefix cache, as shares of the prompt tokens", columns, summary.cases.iter().filter_map(row))
}

/// Says how much of the possible reuse the server got, unless there was none to get or that is not known.
pub(super) fn describe_reuse(metrics: &Metrics) -> Option<String> {
    let ideal = metrics.ideal_cached_ratio?;
    match metrics.cached_ratio {
        Some(cached) if cached > ideal + MAX_EXCESS_OVER_IDEAL => {
            Some("the server reused more than these requests explain, so its cache may have held earlier ones".into())
        }
        _ if ideal < MIN_IDEAL_RATIO => None,
        Some(cached) => {
            Some(format!("the server got {} of the possible reuse", format_percent((cached / ideal).min(1.0))))
        }
        None => Some("the server did not say how much it reused".into()),
    }
}

fn format_share(share: Option<f64>) -> String {
    share.map_or(NOT_MEASURED.into(), format_percent)
}
