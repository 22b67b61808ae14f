//! Compares one metric of a case with the same metric of its reference, repeat by repeat.

use super::{
    relative_change::{Pairing, RelativeChange},
    statistics::interval_of_mean,
    uncertainty,
};
use crate::{
    analysis::format::{CaseSummary, Comparison, Figures, GateResult, Verdict},
    metric::{Metric, Scalar, Series, Statistic, Tag},
    spec::Arrival,
};

/// The metrics that are compared whatever the gates are.
pub(crate) const MAIN_METRICS: [Metric; 12] = [
    Metric::Scalar(Scalar::InputsPerSecond),
    Metric::Scalar(Scalar::OutputTokensPerSecond),
    Metric::Scalar(Scalar::Goodput),
    Metric::Series(Series::Ttft, Statistic::P50),
    Metric::Series(Series::Ttft, Statistic::P99),
    Metric::Series(Series::Tpot, Statistic::P50),
    Metric::Series(Series::Latency, Statistic::P50),
    Metric::Series(Series::Latency, Statistic::P99),
    Metric::Series(Series::Session, Statistic::P50),
    Metric::Scalar(Scalar::SessionsPerSecond),
    Metric::Scalar(Scalar::Accuracy),
    Metric::Scalar(Scalar::ValidJsonRatio),
];

/// What a case is compared with: its counterpart in the baseline, or else in the first variant.
#[derive(Clone, Copy)]
pub(crate) enum Reference<'a> {
    /// The case is itself the reference, or the run has none.
    None,
    /// There is a baseline, but it did other work. The text says how it differs.
    Incomparable(&'a str),
    Case(ReferenceCase<'a>),
}

/// A case that another can be compared with.
#[derive(Clone, Copy)]
pub(crate) struct ReferenceCase<'a> {
    pub case: &'a CaseSummary,
    /// Whether each repeat has entries of its own, so that only the repeats that both cases have did the same work.
    pub has_fresh_repeats: bool,
    pub has_same_slo: bool,
    /// Why a cache may have favoured one of the two cases, if it may have.
    pub cache_mismatch: Option<&'a str>,
}

impl Reference<'_> {
    /// Returns why a cache may have distorted the comparison of a metric, if it may have.
    pub(super) fn cache_mismatch(self, metric: Metric) -> Option<String> {
        match self {
            Self::Case(reference) if metric.has_tag(Tag::Speed) => reference.cache_mismatch.map(String::from),
            _ => None,
        }
    }
}

/// Returns the 95% interval of the mean of the repeats' values, if each repeat has a usable value.
pub(crate) fn confidence_interval(metric: Metric, case: &CaseSummary) -> Option<[f64; 2]> {
    let usable_value = |figures: &Figures| figures.value(metric).filter(|_| figures.sample_shortage(metric).is_none());
    let values: Option<Vec<f64>> = case.each_repeat().iter().map(usable_value).collect();
    interval_of_mean(&values?)
}

/// Returns a gate's result with the case's own value of the metric, and with no bound or reference.
pub(crate) fn gate_result(
    metric_name: &str,
    case: &CaseSummary,
    verdict: Verdict,
    reason: impl Into<String>,
) -> GateResult {
    let measured = without_reference(metric_name, case);
    GateResult {
        measured,
        selector: None,
        at_most: None,
        at_least: None,
        max_regression: None,
        verdict,
        reason: reason.into(),
    }
}

fn without_reference(metric_name: &str, case: &CaseSummary) -> Comparison {
    let metric = Metric::parse(metric_name);
    Comparison {
        metric: metric_name.into(),
        case: case.name.clone(),
        variant: case.variant.clone(),
        point: case.point.clone(),
        value: metric.and_then(|metric| case.pooled.value(metric)),
        reference: None,
        change: None,
        interval: metric.and_then(|metric| confidence_interval(metric, case)),
    }
}

/// Returns the stored form of a change.
pub(super) fn describe_change(metric: Metric, case: &CaseSummary, change: &RelativeChange) -> Comparison {
    Comparison {
        value: Some(change.value),
        reference: Some(change.reference),
        change: change.share(),
        interval: change.interval(),
        ..without_reference(&metric.to_string(), case)
    }
}

/// Compares each of the main metrics that both the case and its reference have.
pub(crate) fn compare_main_metrics(case: &CaseSummary, reference: Reference) -> Vec<Comparison> {
    let compare = |metric| Some(describe_change(metric, case, &measure_change(metric, case, reference).ok()?));
    MAIN_METRICS.into_iter().filter_map(compare).collect()
}

/// Returns how much a metric changed from the reference. The error says why there is nothing to compare.
pub(super) fn measure_change(
    metric: Metric,
    case: &CaseSummary,
    reference: Reference,
) -> Result<RelativeChange, String> {
    let reference = match reference {
        Reference::None => return Err("there is no reference".into()),
        Reference::Incomparable(reason) => return Err(reason.into()),
        Reference::Case(reference) => reference,
    };
    if metric.has_tag(Tag::NeedsSlo) && !reference.has_same_slo {
        return Err("the baseline has another `slo`; make it again with this spec".into());
    }

    let pairing = choose_pairing(case, reference);
    let mut repeats = case.each_repeat();
    let mut reference_repeats = reference.case.each_repeat();
    if reference.has_fresh_repeats || pairing == Pairing::Paired {
        let common = repeats.len().min(reference_repeats.len());
        repeats = &repeats[..common];
        reference_repeats = &reference_repeats[..common];
    }

    let location = if repeats.len() > 1 { " in a repeat" } else { "" };
    let values = values_of(metric, repeats, location)?;
    let location = if reference_repeats.len() > 1 { " in a repeat of the reference" } else { " in the reference" };
    let reference_values = values_of(metric, reference_repeats, location)?;
    Ok(RelativeChange::between(&reference_values, &values, pairing))
}

/// Pairs the repeats if they differ in their work by design. That difference is not noise, and pairing removes it.
fn choose_pairing(case: &CaseSummary, reference: ReferenceCase) -> Pairing {
    let has_random_arrivals = case.load.pace.arrival().and_then(Arrival::gamma_shape).is_some();

    let repeats = case.each_repeat();
    let mean_tokens = |figures: &Figures| figures.requested_tokens as f64 / figures.requests.attempted.max(1) as f64;
    // A repeat's entries also decide how many requests each model of a mix gets, and how many clients leave.
    let has_other_work = |repeat: &Figures| {
        mean_tokens(repeat) != mean_tokens(&repeats[0]) || repeat.requests.sampled() != repeats[0].requests.sampled()
    };
    let has_varying_work =
        reference.has_fresh_repeats && case.load.duration_s.is_none() && repeats.iter().any(has_other_work);

    if has_random_arrivals || has_varying_work { Pairing::Paired } else { Pairing::Independent }
}

/// Returns each repeat's value of a metric. The error says why one is unusable, and ends with `location`.
fn values_of(metric: Metric, repeats: &[Figures], location: &str) -> Result<Vec<f64>, String> {
    let mut values = Vec::new();
    for figures in repeats {
        let value = figures.value(metric).ok_or_else(|| format!("it was not measured{location}"))?;
        if let Some(reason) = uncertainty::too_few_samples(metric, figures, location) {
            return Err(reason);
        }
        values.push(value);
    }
    Ok(values)
}
