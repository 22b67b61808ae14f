//! Builds the JSON that the HTML report's scripts draw their charts from. `charts/series.js` describes its fields.

use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

use crate::{
    analysis::{CaseStats, CaseSummary, Curves, GroupSummary, Samples},
    metric::{Dimension, Series, Tag},
    report::{bins::HistogramBins, data::Report},
    text::escape_for_terminal,
};

const MAX_BINS: usize = 32;

pub(super) fn build(report: &Report) -> Value {
    let cases: Vec<Value> = (0..report.summary.cases.len()).map(|index| case_data(report, index)).collect();
    // The charts show all classes together, so no one line is their limit.
    let slo = report.summary.slo.filter(|_| report.summary.class_slos.is_empty());
    json!({"slo": slo, "cases": cases, "baseline": baseline_data(report)})
}

/// Returns the fields that the cases of the run and of the baseline both have.
fn common_case_data(case: &CaseSummary, curves: &Curves) -> Value {
    json!({
        "name": case.name,
        "variant": case.variant,
        "open": case.load.pace.is_open_loop(),
        "repeats": case.load.repeats,
        "metrics": case.pooled.metrics,
        "curves": curves,
    })
}

fn case_data(report: &Report, index: usize) -> Value {
    let case = &report.summary.cases[index];
    let stats = &report.case_stats[index];
    let mut activity = json!(report.activities[index]);

    let mut data = common_case_data(case, &stats.curves());
    data["histograms"] = histograms(report, case, stats).into();
    data["timeline"] = activity["timeline"].take();
    data["throughput"] = activity["throughput"].take();
    data["ttft_by_context"] = activity["ttft_by_context"].take();
    data["ttft_by_turn"] = ttft_by_turn(case).into();
    data
}

/// Returns a point for each group of turns that has a TTFT.
fn ttft_by_turn(case: &CaseSummary) -> Vec<Value> {
    let groups = case.breakdowns.get(&Dimension::Turn).into_iter().flatten();
    let point = |group: &GroupSummary| {
        let metrics = &group.metrics;
        Some(json!({
            "turn": group.value,
            "ttft_ms": metrics.ttft_ms?,
            "input_tokens": metrics.input_tokens.map(|tokens| tokens.mean.round()),
            "cached_ratio": metrics.cached_ratio,
            "ideal_cached_ratio": metrics.ideal_cached_ratio,
        }))
    };
    groups.filter_map(point).collect()
}

/// Returns the baseline's cases, unless the baseline cannot be compared with this run and its curves would mislead.
fn baseline_data(report: &Report) -> Option<Value> {
    let baseline = report.baseline.as_ref()?;
    let is_comparable = baseline.incompatibility(&report.summary).is_none();
    if !is_comparable {
        return None;
    }
    let cases_with_curves = baseline.summary.cases.iter().zip(&baseline.curves);
    let cases: Vec<Value> = cases_with_curves.map(|(case, curves)| common_case_data(case, curves)).collect();
    Some(json!({"name": escape_for_terminal(&baseline.summary.name), "cases": cases}))
}

/// Returns a case's histograms of latencies and of token counts, by the name of their series.
fn histograms(report: &Report, case: &CaseSummary, stats: &CaseStats) -> Map<String, Value> {
    let mut histograms = Map::new();
    for (series, samples) in stats.pooled.all_samples() {
        let range = range_across_variants(report, &case.name, series, &samples);
        let bins = match series {
            Series::InputTokens | Series::OutputTokens => HistogramBins::of_counts(&samples, range, MAX_BINS),
            _ if series.has_tag(Tag::UserLatency) => HistogramBins::of_times(&samples, range, MAX_BINS),
            _ => continue,
        };
        histograms.insert(series.name().into(), json!(bins));
    }
    histograms
}

/// Widens the range of `samples` to cover every variant of the case, so that the variants' histograms share their bins.
fn range_across_variants(report: &Report, case_name: &str, series: Series, samples: &Samples) -> RangeInclusive<u64> {
    let mut min = samples.min;
    let mut max = samples.max;
    for (case, stats) in report.summary.cases.iter().zip(&report.case_stats) {
        if case.name == case_name
            && let Some(variant_samples) = stats.pooled.samples(series)
        {
            min = min.min(variant_samples.min);
            max = max.max(variant_samples.max);
        }
    }
    min..=max
}
