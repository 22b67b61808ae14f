//! Writes the statistics of one case, for the terminal report.

use std::fmt::{Formatter, Result};

use super::{
    check_cells::describe_checks,
    numbers::{format_number, format_optional},
    session_tables::describe_session_load,
    text_histogram,
    text_table::{Alignment, TextTable},
    verdict::describe_abandoned,
};
use crate::{
    analysis::{CaseLoad, CaseSummary, MetricsAccumulator, SessionFigures},
    metric::{Metric, Metrics, Series, Statistic},
    spec::Pace,
    text::{escape_for_terminal, serialized_name},
};

/// The columns of a case's table of statistics.
const STATISTICS: [Statistic; 6] =
    [Statistic::Mean, Statistic::Min, Statistic::P50, Statistic::P90, Statistic::P99, Statistic::Max];

/// Returns a case's load in words, such as `concurrency 16`.
pub(crate) fn describe_load(load: &CaseLoad) -> String {
    if load.counts_sessions {
        return describe_session_load(load.pace);
    }
    match load.pace {
        Pace::Closed { concurrency } => format!("concurrency {concurrency}"),
        Pace::Open { rate, .. } => format!("a rate of {rate} a second"),
        Pace::Ramp { ramp, .. } => format!("a rate that rises from {} to {} a second", ramp.from.0, ramp.to.0),
        Pace::Trace { trace, .. } => format!("the entries' own times at speed {}", trace.speed),
    }
}

pub(super) fn write_case(out: &mut Formatter, case: &CaseSummary, accumulator: &MetricsAccumulator) -> Result {
    let label = escape_for_terminal(&case.key().to_string());
    let load = describe_load(&case.load);
    let requests = case.pooled.requests;
    if requests.attempted == 0 {
        return writeln!(out, "\n{label}: {load}, no request was measured");
    }

    let seconds = format_optional(case.pooled.duration_s);
    writeln!(out, "\n{label}: {load}, {} of {} requests succeeded in {seconds} s", requests.ok, requests.attempted)?;
    if let Some(abandoned) = describe_abandoned(requests) {
        writeln!(out, "  {abandoned}")?;
    }
    for line in describe_checks(case.pooled.checks) {
        writeln!(out, "  {line}")?;
    }
    if requests.ok > 0 && requests.sampled() > 0 {
        write!(out, "{}", statistics_table(case))?;
    }
    if let Some(SessionFigures { offered_per_s: Some(offered), sent_per_s, .. }) = case.pooled.sessions {
        let sent = format_optional(sent_per_s);
        writeln!(out, "\n  sessions a second: {} offered, {sent} started", format_number(offered))?;
    }
    write_achieved_load(out, &case.pooled.metrics)?;
    write_histogram(out, accumulator)?;
    write_reconnects_and_errors(out, case)
}

/// Returns a table with a row for each series of a case, and a column for each statistic.
fn statistics_table(case: &CaseSummary) -> TextTable {
    let mut table = TextTable::with_columns([Alignment::Left].into_iter().chain([Alignment::Right; STATISTICS.len()]));
    table.push_row([""].into_iter().chain(STATISTICS.map(Statistic::name)));
    for (series, label) in series_to_show(case) {
        let cells = STATISTICS.map(|statistic| format_statistic(&case.pooled.metrics, series, statistic));
        table.push_row([label.into()].into_iter().chain(cells));
    }
    table
}

/// Returns the series that apply to a case, each with the label of its row.
fn series_to_show(case: &CaseSummary) -> Vec<(Series, &'static str)> {
    let metrics = &case.pooled.metrics;
    let mut rows = vec![(Series::Ttft, "TTFT (ms)")];
    if metrics.answer_ttft_ms.is_some() && metrics.answer_ttft_ms != metrics.ttft_ms {
        rows.push((Series::AnswerTtft, "TTFT of the answer (ms)"));
    }
    rows.extend([(Series::Tpot, "TPOT (ms)"), (Series::Itl, "ITL (ms)"), (Series::Latency, "latency (ms)")]);
    if case.load.pace.is_open_loop() {
        rows.extend([
            (Series::SendDelay, "send delay (ms)"),
            (Series::TtftFromDue, "TTFT from due (ms)"),
            (Series::LatencyFromDue, "latency from due (ms)"),
        ]);
    }
    if case.pooled.sessions.is_some() {
        rows.push((Series::Session, "session (ms)"));
    }
    if metrics.queue_ms.is_some() {
        rows.extend([
            (Series::Queue, "queued (ms)"),
            (Series::Prefill, "prefill (ms)"),
            (Series::Decode, "decode (ms)"),
        ]);
    }
    rows.extend([(Series::InputTokens, "input tokens"), (Series::OutputTokens, "output tokens")]);
    if metrics.cached_tokens.is_some() {
        rows.push((Series::CachedTokens, "cached tokens"));
    }
    if metrics.inputs_per_s.is_some() {
        rows.retain(|&(series, _)| !Metric::Series(series, Statistic::Mean).needs_generated_text());
    }
    rows
}

/// Formats one statistic of a series. A whole number of tokens is shown without decimals.
fn format_statistic(metrics: &Metrics, series: Series, statistic: Statistic) -> String {
    let value = metrics.series(series).map(|distribution| distribution.get(statistic));
    match value {
        Some(tokens) if !series.is_time() && tokens.fract() == 0.0 => tokens.to_string(),
        _ => format_optional(value),
    }
}

/// Writes the open loop's rates, the steady-state throughput and the engine's batch size, each if it was measured.
fn write_achieved_load(out: &mut Formatter, metrics: &Metrics) -> Result {
    if let Some(offered) = metrics.offered_requests_per_s
        && let Some(peak) = metrics.peak_concurrency
    {
        let offered = format_number(offered);
        let sent = format_optional(metrics.sent_requests_per_s);
        let completed = format_optional(metrics.requests_per_s);
        writeln!(
            out,
            "\n  requests a second: {offered} offered, {sent} sent, {completed} completed; at most {peak} in flight"
        )?;
    }
    if let Some(requests) = metrics.steady_requests_per_s {
        let requests = format_number(requests);
        let tokens = match metrics.inputs_per_s {
            Some(_) => String::new(),
            None => format!(" and {} output tokens", format_optional(metrics.steady_output_tokens_per_s)),
        };
        writeln!(out, "\n  at full load: {requests} requests{tokens} a second")?;
    }
    if let Some(occupancy) = metrics.batch_occupancy {
        writeln!(out, "\n  requests in a step of the engine: {} on average", format_number(occupancy))?;
    }
    Ok(())
}

/// Writes a histogram of TTFT, or of latency if the case has no TTFT.
fn write_histogram(out: &mut Formatter, accumulator: &MetricsAccumulator) -> Result {
    for (series, label) in [(Series::Ttft, "TTFT"), (Series::Latency, "latency")] {
        if let Some(samples) = accumulator.samples(series) {
            return write!(out, "\n  requests by {label} (ms)\n{}", text_histogram::render(&samples));
        }
    }
    Ok(())
}

fn write_reconnects_and_errors(out: &mut Formatter, case: &CaseSummary) -> Result {
    if case.reconnects > 0 {
        writeln!(
            out,
            "  {} went out on a new connection, as the server closed an idle one without reading them",
            case.reconnects
        )?;
    }
    for group in &case.errors {
        writeln!(
            out,
            "  {} failed ({}): {}",
            group.count,
            serialized_name(group.kind),
            escape_for_terminal(&group.message)
        )?;
    }
    Ok(())
}
