//! Renders the JSON that github-action-benchmark reads as `customSmallerIsBetter` or `customBiggerIsBetter`.

use serde_json::{Value, json};

use super::numbers::format_number;
use crate::{
    analysis::{CaseSummary, MAIN_METRICS, Summary, confidence_interval},
    metric::{Direction, Metric, Scalar, Tag},
    spec::Selector,
    text::escape_for_terminal,
};

/// Renders the main and gated metrics that get worse in one direction, since the action takes one direction a file.
pub(super) fn render(summary: &Summary, direction: Direction) -> String {
    let metrics: Vec<Metric> = Metric::all()
        .filter(|metric| metric.worse_direction() == direction)
        .filter(|&metric| is_main_metric(metric) || is_gated(summary, metric, None) || is_rate_limit(summary, metric))
        .collect();

    let mut points = Vec::new();
    for case in &summary.cases {
        points.extend(metrics.iter().filter_map(|&metric| data_point(&case.key().to_string(), case, metric)));
        for selection in &case.selections {
            let label = format!("{} where {}", case.key(), selection.selector);
            let selected = case.narrowed_to(selection);
            let gated = Metric::all().filter(|&metric| {
                metric.worse_direction() == direction && is_gated(summary, metric, Some(&selection.selector))
            });
            points.extend(gated.filter_map(|metric| data_point(&label, &selected, metric)));
        }
    }
    format!("{:#}\n", Value::Array(points))
}

fn is_main_metric(metric: Metric) -> bool {
    MAIN_METRICS.contains(&metric) || metric == Metric::Scalar(Scalar::RequestsPerSecond)
}

fn is_gated(summary: &Summary, metric: Metric, selector: Option<&Selector>) -> bool {
    let name = metric.to_string();
    summary.gates.iter().any(|gate| gate.measured.metric == name && gate.selector.as_ref() == selector)
}

/// Returns whether the metric is the share of rate-limited requests, in a run that has some.
fn is_rate_limit(summary: &Summary, metric: Metric) -> bool {
    metric == Metric::Scalar(Scalar::RateLimitedRatio) && summary.has_rate_limited_requests()
}

/// Returns one metric of one case, unless it was not measured or is a percentile of too few samples.
fn data_point(label: &str, case: &CaseSummary, metric: Metric) -> Option<Value> {
    let value = case.pooled.value(metric)?;
    let has_too_few_samples = case.pooled.sample_shortage(metric).is_some();
    if has_too_few_samples {
        return None;
    }

    let name = escape_for_terminal(&format!("{label} {metric}"));
    let mut point = json!({"name": name, "unit": unit_name(metric), "value": value});
    if let Some([low, high]) = confidence_interval(metric, case) {
        point["range"] = format!("± {}", format_number((high - low) / 2.0)).into();
    }
    Some(point)
}

fn unit_name(metric: Metric) -> &'static str {
    match metric {
        Metric::Series(series, _) if series.is_time() => "ms",
        Metric::Series(series, _) if series.is_speed() => "tokens/s",
        Metric::Series(..) => "tokens",
        Metric::Scalar(Scalar::CostPerMillionOutputTokens) => "cost",
        Metric::Scalar(Scalar::Duration) => "s",
        Metric::Scalar(Scalar::InputsPerSecond) => "inputs/s",
        Metric::Scalar(Scalar::SessionsPerSecond) => "sessions/s",
        _ if metric.has_tag(Tag::TokenRate) => "tokens/s",
        _ if metric.has_tag(Tag::Throughput) => "requests/s",
        Metric::Scalar(Scalar::SentRate) => "requests/s",
        Metric::Scalar(Scalar::BatchOccupancy) => "requests",
        Metric::Scalar(_) => "ratio",
    }
}
