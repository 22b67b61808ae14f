//! The report that a run prints.

use std::fmt::{Formatter, Result};

use super::{Table, bars, number, optional};
use crate::{
    analysis::{CaseSummary, GateResult, Summary, Tally, TargetSummary},
    metric::{Series, Statistic},
    progress::bytes,
    spec::Pace,
    text::{name_of, printable},
};

const COLUMNS: [Statistic; 6] =
    [Statistic::Mean, Statistic::Min, Statistic::P50, Statistic::P90, Statistic::P99, Statistic::Max];

pub(crate) fn write(out: &mut Formatter, summary: &Summary, tallies: &[Tally]) -> Result {
    writeln!(out, "{}", printable(&summary.name))?;
    let mut facts = target(&summary.target);
    facts.row(["population", &format!("{} entries, sha256 {}", summary.population.entries, summary.population.sha256)]);
    facts.row(["cache", &format!("{}: {}", name_of(summary.cache.policy), summary.cache.detail)]);
    write!(out, "{facts}")?;
    for (case, tally) in summary.cases.iter().zip(tallies) {
        write_case(out, case, tally)?;
    }
    writeln!(out, "\nthroughput, and median times in ms\n{}", overview(&summary.cases))?;
    if !summary.gates.is_empty() {
        writeln!(out, "gates\n{}", gates(&summary.gates))?;
    }
    writeln!(out, "verdict: {}", name_of(summary.verdict))
}

pub(crate) fn target(target: &TargetSummary) -> Table {
    let mut table = Table::new("<<");
    table.row(["target", &target.kind]);
    for (label, value) in [
        ("url", &target.url),
        ("dialect", &target.server.map(name_of)),
        ("model", &target.model),
        ("device", &target.device),
    ] {
        value.iter().for_each(|value| table.row([label, value]));
    }
    if let Some(loaded) = &target.loaded {
        let [weights, peak, cache] = [loaded.weight_bytes, loaded.cache_peak_bytes, loaded.cache_bytes].map(bytes);
        table.row(["engine", &format!("{}, loaded in {} s", loaded.architecture, number(loaded.load_s))]);
        table.row(["memory", &format!("{weights} of weights; {peak} used of {cache} of cache")]);
    }
    table
}

pub(crate) fn describe(pace: Pace) -> String {
    match pace {
        Pace::Closed { concurrency } => format!("concurrency {concurrency}"),
        Pace::Open { rate, .. } => format!("{rate} requests a second"),
        Pace::Trace { trace, .. } => format!("the entries' own times at speed {}", trace.speed),
    }
}

fn write_case(out: &mut Formatter, case: &CaseSummary, tally: &Tally) -> Result {
    if case.requests.attempted == 0 {
        return writeln!(out, "\n{}: {}, no request was measured", case.name, describe(case.load.pace));
    }
    let (requests, seconds) = (case.requests, optional(case.duration_s));
    writeln!(
        out,
        "\n{}: {}, {} of {} requests succeeded in {seconds} s",
        case.name,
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
    if !matches!(case.load.pace, Pace::Closed { .. }) {
        rows.extend([
            (Series::SendDelay, "send delay (ms)"),
            (Series::TtftFromDue, "TTFT from due (ms)"),
            (Series::LatencyFromDue, "latency from due (ms)"),
        ]);
    }
    if case.metrics.queue_ms.is_some() {
        rows.extend([
            (Series::Queue, "queued (ms)"),
            (Series::Prefill, "prefill (ms)"),
            (Series::Decode, "decode (ms)"),
        ]);
    }
    rows.extend([(Series::InputTokens, "input tokens"), (Series::OutputTokens, "output tokens")]);
    rows.extend(case.metrics.cached_tokens.map(|_| (Series::CachedTokens, "cached tokens")));
    let mut table = Table::new("<>>>>>>");
    table.row([""].into_iter().chain(COLUMNS.map(Statistic::name)));
    for (series, label) in rows {
        let cell = |statistic| match case.metrics.series(series).map(|distribution| distribution.get(statistic)) {
            Some(tokens) if !series.is_time() && tokens.fract() == 0.0 => tokens.to_string(),
            value => optional(value),
        };
        table.row([label.into()].into_iter().chain(COLUMNS.map(cell)));
    }
    if requests.ok > 0 {
        write!(out, "{table}")?;
    }
    if let (offered @ Some(_), Some(peak)) = (case.metrics.offered_requests_per_s, case.metrics.peak_concurrency) {
        let [offered, sent, done] =
            [offered, case.metrics.sent_requests_per_s, case.metrics.requests_per_s].map(optional);
        writeln!(
            out,
            "\n  requests a second: {offered} offered, {sent} sent, {done} completed; at most {peak} in flight"
        )?;
    }
    if let Some(occupancy) = case.metrics.batch_occupancy {
        writeln!(out, "\n  requests in a step of the engine: {} on average", number(occupancy))?;
    }
    let mut drawable = [(Series::Ttft, "TTFT"), (Series::Latency, "latency")].into_iter();
    if let Some((samples, label)) = drawable.find_map(|(series, label)| Some((tally.series.get(&series)?, label))) {
        write!(out, "\n  requests by {label} (ms)\n{}", bars::histogram(samples))?;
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

fn overview(cases: &[CaseSummary]) -> Table {
    let mut table = Table::new("<>>>>>>>>");
    table.row(["case", "requests/s", "output tok/s", "total tok/s", "TTFT", "TPOT", "ITL", "latency", "failed"]);
    for CaseSummary { name, metrics, requests, .. } in cases {
        let rates = [metrics.requests_per_s, metrics.output_tokens_per_s, metrics.total_tokens_per_s];
        let medians = [metrics.ttft_ms, metrics.tpot_ms, metrics.itl_ms, metrics.latency_ms].map(|one| Some(one?.p50));
        table.row(
            [name.clone()]
                .into_iter()
                .chain(rates.into_iter().chain(medians).map(optional))
                .chain([requests.failed.to_string()]),
        );
    }
    table
}

fn gates(results: &[GateResult]) -> Table {
    let mut table = Table::new("<<<><<");
    for gate in results {
        let bounds = [
            gate.at_least.map(|least| format!("at least {least}")),
            gate.at_most.map(|most| format!("at most {most}")),
        ];
        let bounds = bounds.into_iter().flatten().collect::<Vec<_>>().join(", ");
        // Rounding must not make a value look like its own bound.
        let hides = |value: f64| [gate.at_least, gate.at_most].contains(&number(value).parse().ok());
        let value =
            gate.value.filter(|&value| hides(value)).map_or_else(|| optional(gate.value), |value| value.to_string());
        table.row([&name_of(gate.verdict), &gate.case, &gate.metric, &value, &bounds, &gate.reason]);
    }
    table
}
