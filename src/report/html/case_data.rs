//! Builds the chart data of one case. It holds only what is drawn, with no more digits than a chart needs.

use serde_json::{Map, Value, json};

use crate::{
    analysis::{Activity, CaseStats, CaseSummary, Curves, GroupSummary},
    metric::{Dimension, Distribution, Scalar, Series, Tag},
    report::{bins::HistogramBins, configuration::Configuration},
    spec::Pace,
    text::escape_for_terminal,
};

const MAX_BINS: usize = 32;
/// The digits that a number keeps after its first.
const DECIMALS: usize = 4;

const CHARTED_RATES: [Scalar; 7] = [
    Scalar::RequestsPerSecond,
    Scalar::OutputTokensPerSecond,
    Scalar::TotalTokensPerSecond,
    Scalar::InputsPerSecond,
    Scalar::Goodput,
    Scalar::OutputTokensPerSecondPerDevice,
    Scalar::CostPerMillionOutputTokens,
];
/// These keep all their digits, so that a share which is almost 1 does not become 1.
const CHARTED_SHARES: [Scalar; 2] = [Scalar::ErrorRate, Scalar::GoodRatio];

type Fields = Map<String, Value>;

/// Returns the fields that the cases of the run and of the baseline both have.
pub(super) fn common_fields(case: &CaseSummary, curves: &Curves) -> Fields {
    let mut charted_curves = Map::new();
    for series in charted_times(case) {
        if let Some(curve) = curves.get(series.name()) {
            let points = curve.iter().map(|&(quantile, time)| json!([quantile, rounded(time.into())]));
            charted_curves.insert(series.name().into(), points.collect());
        }
    }
    fields_of(json!({
        "name": case.name,
        "configuration": Configuration::of_case(case.key()).label().map(|label| escape_for_terminal(&label)),
        "open": case.load.pace.is_open_loop(),
        "metrics": charted_metrics(case),
        "curves": charted_curves,
    }))
}

/// Returns the fields of the charts of a single case. `peers` are the cases that are charted with it, and include it.
pub(super) fn detail_fields(
    case: &CaseSummary,
    stats: &CaseStats,
    activity: &Activity,
    peers: &[&CaseStats],
) -> Fields {
    let mut activity = json!(activity);
    let mut by_context = activity["ttft_by_context"].take();
    for point in by_context.as_array_mut().into_iter().flatten() {
        let ttft = point["ttft_ms"].take();
        point["ttft_ms"] = json!({"count": ttft["count"], "p50": ttft["p50"], "p90": ttft["p90"]});
    }
    fields_of(json!({
        "repeats": case.load.repeats,
        "ramp": ramp_data(case),
        "histograms": histograms(case, stats, peers),
        "timeline": activity["timeline"].take(),
        "throughput": rounded(without_zero_rates(activity["throughput"].take())),
        "server": rounded(activity["server"].take()),
        "ttft_by_context": rounded(by_context),
        "ttft_by_turn": rounded(ttft_by_turn(case).into()),
    }))
}

fn ramp_data(case: &CaseSummary) -> Option<Value> {
    let Pace::Ramp { ramp, .. } = case.load.pace else { return None };
    Some(rounded(json!({
        "from": ramp.from,
        "to": ramp.to,
        "duration_s": case.load.duration_s?,
        "unit": case.load.unit(),
        "figures": case.ramp,
    })))
}

fn fields_of(object: Value) -> Fields {
    match object {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

/// Returns the times that are charted. In an open loop, the SLO applies to those that count from the due time.
fn charted_times(case: &CaseSummary) -> [Series; 4] {
    if case.load.pace.is_open_loop() {
        [Series::TtftFromDue, Series::Tpot, Series::Itl, Series::LatencyFromDue]
    } else {
        [Series::Ttft, Series::Tpot, Series::Itl, Series::Latency]
    }
}

fn charted_metrics(case: &CaseSummary) -> Fields {
    let metrics = &case.pooled.metrics;
    let mut fields = Fields::new();
    for series in charted_times(case).into_iter().chain([Series::OutputTokensPerSecondPerUser]) {
        fields.extend(metrics.series(series).map(|samples| (series.name().into(), statistics(samples))));
    }
    for series in [Series::InputTokens, Series::OutputTokens] {
        fields.extend(metrics.series(series).map(|samples| (series.name().into(), json!({"count": samples.count}))));
    }
    for scalar in CHARTED_RATES {
        fields.extend(metrics.scalar(scalar).map(|rate| (scalar.name().into(), rounded(rate.into()))));
    }
    for scalar in CHARTED_SHARES {
        fields.extend(metrics.scalar(scalar).map(|share| (scalar.name().into(), share.into())));
    }
    fields
}

fn statistics(Distribution { count, mean, p50, p90, p99, .. }: Distribution) -> Value {
    rounded(json!({"count": count, "mean": mean, "p50": p50, "p90": p90, "p99": p99}))
}

/// Rounds every fractional number in a value. A whole one is written without a decimal point.
fn rounded(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(rounded).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, field)| (key, rounded(field))).collect(),
        Value::Number(number) if number.is_f64() => {
            let exact = number.as_f64().unwrap_or_default();
            let short: f64 = format!("{exact:.DECIMALS$e}").parse().unwrap_or(exact);
            if short == f64::from(short as u32) { (short as u32).into() } else { short.into() }
        }
        other => other,
    }
}

/// Leaves out the rates over time that are always zero, and adds the number of steps.
fn without_zero_rates(throughput: Value) -> Value {
    let steps = throughput["requests_per_s"].as_array().map_or(0, Vec::len);
    let mut fields = fields_of(throughput);
    fields.retain(|_, field| field.as_array().is_none_or(|rates| rates.iter().any(|rate| *rate != 0.0)));
    fields.insert("steps".into(), steps.into());
    fields.into()
}

/// Returns a point for each group of turns that has a TTFT.
fn ttft_by_turn(case: &CaseSummary) -> Vec<Value> {
    let groups = case.breakdowns.get(&Dimension::Turn).into_iter().flatten();
    let point = |group: &GroupSummary| {
        let metrics = &group.metrics;
        Some(json!({
            "turn": group.value,
            "ttft_ms": statistics(metrics.ttft_ms?),
            "input_tokens": metrics.input_tokens.map(|tokens| tokens.mean.round()),
            "cached_ratio": metrics.cached_ratio,
            "ideal_cached_ratio": metrics.ideal_cached_ratio,
        }))
    };
    groups.filter_map(point).collect()
}

/// Returns a case's histograms of times and of token counts, by the name of their series. Its peers have the same bins.
fn histograms(case: &CaseSummary, stats: &CaseStats, peers: &[&CaseStats]) -> Fields {
    let mut histograms = Fields::new();
    for series in charted_times(case).into_iter().chain([Series::InputTokens, Series::OutputTokens]) {
        let Some(samples) = stats.pooled.samples(series) else { continue };
        let mut min = samples.min;
        let mut max = samples.max;
        for peer_samples in peers.iter().filter_map(|peer| peer.pooled.samples(series)) {
            min = min.min(peer_samples.min);
            max = max.max(peer_samples.max);
        }
        let HistogramBins { is_logarithmic, bins } = if series.has_tag(Tag::UserLatency) {
            HistogramBins::of_times(&samples, min..=max, MAX_BINS)
        } else {
            HistogramBins::of_counts(&samples, min..=max, MAX_BINS)
        };
        let histogram = json!({
            "log": is_logarithmic,
            "low": bins.first().map(|bin| bin.low),
            "high": bins.last().map(|bin| bin.high),
            "counts": Vec::from_iter(bins.iter().map(|bin| bin.count)),
        });
        histograms.insert(series.name().into(), histogram);
    }
    histograms
}
