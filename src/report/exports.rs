//! The figures in forms that spreadsheets and other tools' dashboards read.

use serde_json::{Value, json};

use super::number;
use crate::{
    analysis::{CaseSummary, MAIN_METRICS, Summary, interval_of},
    metric::{Metric, Plain, Series, Statistic, Worse},
    spec::Pace,
    text::printable,
};

/// A row for each case, and a column for each metric. What was not measured is empty.
pub(super) fn csv(summary: &Summary) -> String {
    // A spreadsheet runs a cell that starts like a formula.
    let text = |text: &str| match printable(text) {
        text if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        text => text,
    };
    let labels = ["name", "case", "variant", "model", "attempted", "ok", "failed", "first_error"];
    // Scripts may find columns by their place, so a new column goes at the end.
    let is_late = |metric: &Metric| {
        matches!(
            metric,
            Metric::Of(Series::AnswerTtft, _)
                | Metric::Plain(Plain::SteadyRequestsPerSecond | Plain::SteadyOutputTokensPerSecond)
        )
    };
    let mut metrics: Vec<Metric> = Metric::all().collect();
    metrics.sort_by_key(is_late);
    let names = metrics.iter().map(Metric::to_string);
    let head = labels.into_iter().map(String::from).chain(names).chain(["rows_passed_over".into()]).collect();
    let passed_over = summary.population.dropped.values().sum::<u64>().to_string();
    let row = |case: &CaseSummary| -> Vec<String> {
        let (requests, model) = (case.pooled.requests, summary.variant_of(case).0.model.as_deref());
        let names = [&summary.name, &case.name, case.variant.as_deref().unwrap_or(""), model.unwrap_or("")].map(text);
        let counts = [requests.attempted, requests.ok, requests.failed].map(|count| count.to_string());
        let error = case.errors.first().map_or(String::new(), |group| text(&group.message));
        let values =
            metrics.iter().map(|&metric| case.pooled.value(metric).map_or(String::new(), |value| value.to_string()));
        names.into_iter().chain(counts).chain([error]).chain(values).chain([passed_over.clone()]).collect()
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in [head].into_iter().chain(summary.cases.iter().map(row)) {
        writer.write_record(row).expect("memory takes any write, and the rows are equally long");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// github-action-benchmark takes one direction in a file, so this has the main and gated metrics of one.
pub(super) fn benchmark(summary: &Summary, worse: Worse) -> String {
    let gated = |metric: &Metric| summary.gates.iter().any(|gate| gate.measured.metric == metric.to_string());
    let is_main = |metric: &Metric| MAIN_METRICS.contains(metric) || *metric == Metric::Plain(Plain::RequestsPerSecond);
    let metrics: Vec<Metric> =
        Metric::all().filter(|metric| metric.worse() == worse && (is_main(metric) || gated(metric))).collect();
    let point = |case: &CaseSummary, metric: Metric| {
        let value = case.pooled.value(metric).filter(|_| case.pooled.shortage(metric).is_none())?;
        let unit = match metric {
            Metric::Of(series, _) if series.is_time() => "ms",
            Metric::Of(..) => "tokens",
            Metric::Plain(Plain::Duration) => "s",
            _ if metric.is_token_rate() => "tokens/s",
            _ if metric.is_throughput() => "requests/s",
            Metric::Plain(Plain::SentRate) => "requests/s",
            Metric::Plain(Plain::BatchOccupancy) => "requests",
            Metric::Plain(_) => "ratio",
        };
        let mut point = json!({"name": format!("{} {metric}", case.label()), "unit": unit, "value": value});
        if let Some([low, high]) = interval_of(metric, case) {
            point["range"] = format!("± {}", number((high - low) / 2.0)).into();
        }
        Some(point)
    };
    let points = summary.cases.iter().flat_map(|case| metrics.iter().filter_map(move |&metric| point(case, metric)));
    format!("{:#}\n", points.collect::<Value>())
}

/// A line for each case, as vLLM's `--append-result` leaves them. What was not measured is null.
pub(super) fn vllm(summary: &Summary) -> String {
    let started = summary.environment.started_at.parse::<jiff::Timestamp>().ok();
    let line = |case: &CaseSummary| {
        let (target, requests, metrics) = (summary.variant_of(case).0, case.pooled.requests, &case.pooled.metrics);
        let total =
            |series| metrics.series(series).map_or(0, |tokens| (tokens.mean * tokens.count as f64).round() as u64);
        let (rate, burstiness) = match case.load.pace {
            Pace::Closed { .. } => ("inf".into(), 1.0.into()),
            Pace::Open { rate, arrival, .. } => (rate.into(), arrival.shape().map_or("inf".into(), Value::from)),
            Pace::Trace { .. } => (Value::Null, Value::Null),
        };
        let mut line = json!({
            "date": started.map(|time| time.strftime("%Y%m%d-%H%M%S").to_string()),
            "endpoint_type": target.kind,
            "backend": target.kind,
            "label": case.label(),
            "model_id": target.model,
            "tokenizer_id": summary.population.tokenizer,
            "num_prompts": requests.attempted,
            "request_rate": rate,
            "burstiness": burstiness,
            "max_concurrency": case.load.pace.most_in_flight(),
            "duration": case.pooled.duration_s,
            "completed": requests.ok,
            "failed": requests.failed,
            "total_input_tokens": total(Series::InputTokens),
            "total_output_tokens": total(Series::OutputTokens),
            "request_throughput": metrics.requests_per_s,
            "request_goodput": metrics.goodput_per_s,
            "output_throughput": metrics.output_tokens_per_s,
            "total_token_throughput": metrics.total_tokens_per_s,
            "max_concurrent_requests": metrics.peak_concurrency,
        });
        for (series, name) in
            [(Series::Ttft, "ttft"), (Series::Tpot, "tpot"), (Series::Itl, "itl"), (Series::Latency, "e2el")]
        {
            use Statistic::*;
            for (statistic, word) in
                [(Mean, "mean"), (P50, "median"), (Std, "std"), (P90, "p90"), (P95, "p95"), (P99, "p99")]
            {
                line[format!("{word}_{name}_ms")] = case.pooled.value(Metric::Of(series, statistic)).into();
            }
        }
        format!("{line}\n")
    };
    summary.cases.iter().map(line).collect()
}
