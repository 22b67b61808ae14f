//! Renders `vllm.jsonl`, which has the keys of vLLM's `--save-result`.
//!
//! Each case has one line, as with vLLM's `--append-result`. A value that was not measured is null.

use serde_json::{Value, json};

use super::session_tables::describe_reuse;
use crate::{
    analysis::{CaseSummary, Summary},
    metric::{Distribution, Metric, Series, Statistic},
    spec::Pace,
};

/// The timings that vLLM reports, with its name for each.
const TIMINGS: [(Series, &str); 4] =
    [(Series::Ttft, "ttft"), (Series::Tpot, "tpot"), (Series::Itl, "itl"), (Series::Latency, "e2el")];

/// The statistics that vLLM reports of each timing, with its name for each.
const STATISTICS: [(Statistic, &str); 6] = [
    (Statistic::Mean, "mean"),
    (Statistic::P50, "median"),
    (Statistic::Std, "std"),
    (Statistic::P90, "p90"),
    (Statistic::P95, "p95"),
    (Statistic::P99, "p99"),
];

pub(super) fn render(summary: &Summary) -> String {
    summary.cases.iter().map(|case| format!("{}\n", case_result(summary, case))).collect()
}

fn case_result(summary: &Summary, case: &CaseSummary) -> Value {
    let started_at = summary.environment.started_at.parse::<jiff::Timestamp>().ok();
    let target = summary.target_of(case);
    let requests = case.pooled.requests;
    let metrics = &case.pooled.metrics;
    // A batch has no output tokens, and those of another reply may not have been counted.
    let counted_outputs = metrics.output_tokens.map_or(0, |tokens| tokens.count);
    let has_output_counts = metrics.inputs_per_s.is_none() && counted_outputs >= requests.ok;

    let mut result = json!({
        "date": started_at.map(|time| time.strftime("%Y%m%d-%H%M%S").to_string()),
        "endpoint_type": target.kind,
        "backend": target.kind,
        "label": case.key().to_string(),
        "model_id": target.model,
        "tokenizer_id": summary.population.tokenizer,
        "num_prompts": requests.attempted,
        "request_rate": request_rate(case.load.pace),
        "burstiness": burstiness(case.load.pace),
        "max_concurrency": case.load.pace.max_in_flight(),
        "duration": case.pooled.duration_s,
        "completed": requests.ok,
        "failed": requests.failed,
        "total_input_tokens": total_tokens(metrics.input_tokens),
        "total_output_tokens": has_output_counts.then(|| total_tokens(metrics.output_tokens)),
        "request_throughput": metrics.requests_per_s,
        "request_goodput": metrics.goodput_per_s,
        "output_throughput": metrics.output_tokens_per_s,
        "total_token_throughput": metrics.total_tokens_per_s,
        "max_concurrent_requests": metrics.peak_concurrency,
    });
    if let Some(point) = &case.point {
        result["point"] = json!(point);
    }
    if requests.abandoned > 0 {
        result["abandoned"] = requests.abandoned.into();
        // The distributions then leave out some of the completed requests, and only the rates count them all.
        let tokens_at = |rate: Option<f64>| Some((rate? * case.pooled.duration_s?).round() as u64);
        let input_rate =
            metrics.total_tokens_per_s.zip(metrics.output_tokens_per_s).map(|(total, output)| total - output);
        result["total_input_tokens"] = tokens_at(input_rate).into();
        result["total_output_tokens"] = tokens_at(metrics.output_tokens_per_s).into();
    }
    if let Some(sessions) = case.pooled.sessions {
        // vLLM's keys for the load count requests, so a load of sessions has keys of its own.
        result["session_rate"] = result["request_rate"].take();
        result["max_sessions"] = result["max_concurrency"].take();
        result["completed_sessions"] = sessions.completed.into();
        result["skipped"] = requests.skipped.into();
    }
    if describe_reuse(metrics).is_some() {
        result["cached_ratio"] = metrics.cached_ratio.into();
        result["ideal_cached_ratio"] = metrics.ideal_cached_ratio.into();
    }
    if summary.has_rate_limited_requests() {
        result["rate_limited_ratio"] = metrics.rate_limited_ratio.into();
    }
    for (series, timing_name) in TIMINGS {
        for (statistic, statistic_name) in STATISTICS {
            let key = format!("{statistic_name}_{timing_name}_ms");
            result[key] = case.pooled.value(Metric::Series(series, statistic)).into();
        }
    }
    result
}

/// Returns vLLM's `request_rate`, which is infinite in a closed loop.
fn request_rate(pace: Pace) -> Value {
    match pace {
        Pace::Closed { .. } => "inf".into(),
        Pace::Open { rate, .. } => rate.into(),
        Pace::Trace { .. } | Pace::Ramp { .. } => Value::Null,
    }
}

/// Returns vLLM's `burstiness`: the gamma shape of the gaps between arrivals, which is infinite for constant gaps.
fn burstiness(pace: Pace) -> Value {
    match pace {
        Pace::Closed { .. } => 1.0.into(),
        Pace::Open { arrival, .. } | Pace::Ramp { arrival, .. } => {
            arrival.gamma_shape().map_or("inf".into(), Value::from)
        }
        Pace::Trace { .. } => Value::Null,
    }
}

fn total_tokens(tokens_per_request: Option<Distribution>) -> u64 {
    tokens_per_request.map_or(0, |tokens| (tokens.mean * tokens.count as f64).round() as u64)
}
