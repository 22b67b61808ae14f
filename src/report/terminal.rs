//! The report that a run prints.

use std::fmt::{Formatter, Result};

use super::{Table, bars, grids, number, optional};
use crate::{
    analysis::{CaseStats, CaseSummary, MetricsAccumulator, Summary},
    metric::{Series, Statistic},
    spec::Pace,
    text::{name_of, printable},
};

const COLUMNS: [Statistic; 6] =
    [Statistic::Mean, Statistic::Min, Statistic::P50, Statistic::P90, Statistic::P99, Statistic::Max];

pub(super) fn write(out: &mut Formatter, summary: &Summary, accounts: &[CaseStats]) -> Result {
    writeln!(out, "{}", printable(&summary.name))?;
    let mut facts = Table::new("<<");
    grids::facts(summary).into_iter().for_each(|(label, text)| facts.row([label, text]));
    write!(out, "{facts}")?;
    for (case, account) in summary.cases.iter().zip(accounts) {
        write_case(out, case, &account.pooled)?;
    }
    // The end is what stays in view, so what decides the verdict comes last.
    let (deciding, figures): (Vec<_>, Vec<_>) =
        grids::all(summary).into_iter().partition(|grid| grid.head[0] == "verdict");
    for grid in figures.iter().chain(deciding.iter().rev()) {
        let mut table =
            Table::new(&grid.numeric.iter().map(|&is_numeric| if is_numeric { '>' } else { '<' }).collect::<String>());
        [&grid.head].into_iter().chain(&grid.rows).for_each(|row| table.row(row));
        write!(out, "\n{}\n{table}", printable(&grid.title))?;
    }
    if summary.has_no_gates() {
        write!(out, "\n{}", grids::headline(summary))?;
    }
    writeln!(out, "\nverdict: {}", grids::verdict(summary))
}

pub(crate) fn describe(pace: Pace) -> String {
    match pace {
        Pace::Closed { concurrency } => format!("concurrency {concurrency}"),
        Pace::Open { rate, .. } => format!("a rate of {rate} a second"),
        Pace::Trace { trace, .. } => format!("the entries' own times at speed {}", trace.speed),
    }
}

fn write_case(out: &mut Formatter, case: &CaseSummary, tally: &MetricsAccumulator) -> Result {
    if case.pooled.requests.attempted == 0 {
        return writeln!(out, "\n{}: {}, no request was measured", printable(&case.label()), describe(case.load.pace));
    }
    let (requests, seconds) = (case.pooled.requests, optional(case.pooled.duration_s));
    writeln!(
        out,
        "\n{}: {}, {} of {} requests succeeded in {seconds} s",
        printable(&case.label()),
        describe(case.load.pace),
        requests.ok,
        requests.attempted
    )?;
    let mut rows = vec![
        (Series::Ttft, "TTFT (ms)"),
        (Series::Tpot, "TPOT (ms)"),
        (Series::Itl, "ITL (ms)"),
        (Series::Latency, "latency (ms)"),
    ];
    let metrics = &case.pooled.metrics;
    if metrics.answer_ttft_ms.is_some() && metrics.answer_ttft_ms != metrics.ttft_ms {
        rows.insert(1, (Series::AnswerTtft, "TTFT of the answer (ms)"));
    }
    if case.load.pace.is_open() {
        rows.extend([
            (Series::SendDelay, "send delay (ms)"),
            (Series::TtftFromDue, "TTFT from due (ms)"),
            (Series::LatencyFromDue, "latency from due (ms)"),
        ]);
    }
    if case.pooled.metrics.queue_ms.is_some() {
        rows.extend([
            (Series::Queue, "queued (ms)"),
            (Series::Prefill, "prefill (ms)"),
            (Series::Decode, "decode (ms)"),
        ]);
    }
    rows.extend([(Series::InputTokens, "input tokens"), (Series::OutputTokens, "output tokens")]);
    rows.extend(case.pooled.metrics.cached_tokens.map(|_| (Series::CachedTokens, "cached tokens")));
    let mut table = Table::new("<>>>>>>");
    table.row([""].into_iter().chain(COLUMNS.map(Statistic::name)));
    for (series, label) in rows {
        let cell = |statistic| match case.pooled.metrics.series(series).map(|distribution| distribution.get(statistic))
        {
            Some(tokens) if !series.is_time() && tokens.fract() == 0.0 => tokens.to_string(),
            value => optional(value),
        };
        table.row([label.into()].into_iter().chain(COLUMNS.map(cell)));
    }
    if requests.ok > 0 {
        write!(out, "{table}")?;
    }
    if let (offered @ Some(_), Some(peak)) =
        (case.pooled.metrics.offered_requests_per_s, case.pooled.metrics.peak_concurrency)
    {
        let [offered, sent, done] =
            [offered, case.pooled.metrics.sent_requests_per_s, case.pooled.metrics.requests_per_s].map(optional);
        writeln!(
            out,
            "\n  requests a second: {offered} offered, {sent} sent, {done} completed; at most {peak} in flight"
        )?;
    }
    if let Some(requests) = metrics.steady_requests_per_s {
        let tokens = optional(metrics.steady_output_tokens_per_s);
        writeln!(out, "\n  at full load: {} requests and {tokens} output tokens a second", number(requests))?;
    }
    if let Some(occupancy) = case.pooled.metrics.batch_occupancy {
        writeln!(out, "\n  requests in a step of the engine: {} on average", number(occupancy))?;
    }
    let mut drawable = [(Series::Ttft, "TTFT"), (Series::Latency, "latency")].into_iter();
    if let Some((samples, label)) = drawable.find_map(|(series, label)| Some((tally.samples(series)?, label))) {
        write!(out, "\n  requests by {label} (ms)\n{}", bars::histogram(&samples))?;
    }
    if case.reconnects > 0 {
        writeln!(
            out,
            "  {} went out on a new connection, as the server closed an idle one without reading them",
            case.reconnects
        )?;
    }
    for group in &case.errors {
        writeln!(out, "  {} failed ({}): {}", group.count, name_of(group.kind), printable(&group.message))?;
    }
    Ok(())
}
