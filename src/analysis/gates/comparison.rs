//! Compares one metric of a case with the same metric of its reference, repeat by repeat.

use super::{
    relative_change::RelativeChange,
    repeat_noise::{Pairing, RepeatValues},
    shares::least_margin_of_share,
    statistics::{Stopping, interval_of_mean},
    uncertainty,
};
use crate::{
    analysis::format::{CaseSummary, Comparison, Figures, GateResult, Verdict},
    metric::{Metric, Scalar, Series, Statistic, Tag},
    spec::{Arrival, CachePolicy},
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
    /// The case itself. In a baseline of several runs, it is that of the latest.
    pub case: &'a CaseSummary,
    /// The same case in each of the baseline's earlier runs, from the oldest.
    pub earlier: &'a [&'a CaseSummary],
    /// Under `fresh`, each repeat has entries of its own.
    pub cache_policy: CachePolicy,
    pub has_same_slo: bool,
    /// Whether it is another variant of the same run, which repeats as often as the case does.
    pub is_in_same_run: bool,
    /// Why a cache may have favoured one of the two cases, if it may have.
    pub cache_mismatch: Option<&'a str>,
}

impl<'a> ReferenceCase<'a> {
    /// Returns the case in each run, from the oldest.
    pub(super) fn runs(self) -> impl DoubleEndedIterator<Item = &'a CaseSummary> {
        self.earlier.iter().copied().chain([self.case])
    }

    /// Returns how many repeats of `case` can be compared, or `None` if any number can.
    pub(super) fn repeat_limit(self, case: &CaseSummary) -> Option<usize> {
        let repeats = self.runs().map(|run| run.each_repeat().len());
        repeats.max().filter(|_| self.needs_same_repeats(case))
    }

    /// Returns whether only repeats of the same number did the same work.
    fn needs_same_repeats(self, case: &CaseSummary) -> bool {
        // A single repeat does not show whether the repeats differ.
        let may_differ = |run: &CaseSummary| run.repeats.is_empty() || has_varying_work(run);
        has_random_arrivals(case)
            || (self.cache_policy == CachePolicy::Fresh && self.runs().chain([case]).any(may_differ))
    }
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
    interval_of_repeats(metric, case).filter(|[_, high]| high.is_finite())
}

/// Returns the same as `confidence_interval` for the values of some of the case's repeats.
pub(crate) fn confidence_interval_of(values: &[f64], case: &CaseSummary) -> Option<[f64; 2]> {
    interval_of_mean(values, Stopping::of(&case.load)).filter(|[_, high]| high.is_finite())
}

/// Returns the same as `confidence_interval`, or an unbounded interval if adaptive repeats are still too few for one.
pub(super) fn interval_of_repeats(metric: Metric, case: &CaseSummary) -> Option<[f64; 2]> {
    interval_of_mean(&values_of(metric, case.each_repeat(), "").ok()?, Stopping::of(&case.load))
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
        decidable_allowance: None,
        needs_more_repeats: false,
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
        between_runs: false,
    }
}

/// Returns the stored form of a change.
pub(super) fn describe_change(metric: Metric, case: &CaseSummary, change: &RelativeChange) -> Comparison {
    Comparison {
        value: Some(change.value),
        reference: Some(change.reference),
        change: change.share(),
        interval: change.interval(),
        between_runs: change.has_run_noise(),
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

    let needs_same_repeats = reference.needs_same_repeats(case);
    let mut runs = Vec::new();
    for run in reference.runs() {
        let mut repeats = case.each_repeat();
        let mut reference_repeats = run.each_repeat();
        if needs_same_repeats {
            let common = repeats.len().min(reference_repeats.len());
            repeats = &repeats[..common];
            reference_repeats = &reference_repeats[..common];
        }

        let location = if repeats.len() > 1 { " in a repeat" } else { "" };
        let values = values_of(metric, repeats, location)?;
        let location = if reference_repeats.len() > 1 { " in a repeat of the reference" } else { " in the reference" };
        runs.push(RepeatValues { case: values, reference: values_of(metric, reference_repeats, location)? });
    }

    // A difference by design is not noise, and pairing removes it.
    let is_paired = differs_between_repeats(case, reference.cache_policy);
    let pairing = if is_paired { Pairing::Paired } else { Pairing::Independent };
    // If the baseline has no more repeats than always run, there is only one look at the result.
    let repeat_limit = reference.repeat_limit(case).filter(|_| !reference.is_in_same_run);
    let has_one_look =
        repeat_limit.zip(case.load.repeat_range).is_some_and(|(limit, range)| limit <= range.min as usize);
    let stopping = if has_one_look { Stopping::Fixed } else { Stopping::of(&case.load) };
    let change = RelativeChange::estimate(&runs, pairing, stopping);
    let compared_count = runs.iter().map(|run| run.case.len()).max().unwrap_or(0);
    let least_margin = least_margin_of_share(metric, &case.each_repeat()[..compared_count], stopping);
    Ok(least_margin.map_or(change, |margin| change.with_least_margin(margin)))
}

/// Returns whether a case's repeats differ by design, in a way that another run of its spec repeats.
pub(crate) fn differs_between_repeats(case: &CaseSummary, policy: CachePolicy) -> bool {
    let has_fresh_repeats = policy == CachePolicy::Fresh;
    has_random_arrivals(case) || (has_fresh_repeats && case.load.duration_s.is_none() && has_varying_work(case))
}

fn has_random_arrivals(case: &CaseSummary) -> bool {
    case.load.pace.arrival().and_then(Arrival::gamma_shape).is_some()
}

fn has_varying_work(case: &CaseSummary) -> bool {
    let repeats = case.each_repeat();
    let mean_tokens = |figures: &Figures| figures.requested_tokens as f64 / figures.requests.attempted.max(1) as f64;
    // A repeat's entries also decide how many requests each model of a mix gets, and how many clients leave.
    let has_other_count =
        |repeat: &Figures| case.load.duration_s.is_none() && repeat.requests.sampled() != repeats[0].requests.sampled();
    let has_other_size = |repeat: &Figures| mean_tokens(repeat) != mean_tokens(&repeats[0]) || has_other_count(repeat);
    // Checked replies depend on what was asked, and not only on its length.
    !case.pooled.checks.is_empty() || repeats.iter().any(has_other_size)
}

/// Returns each repeat's value of a metric. The error says why one is unusable, and ends with `location`.
pub(super) fn values_of(metric: Metric, repeats: &[Figures], location: &str) -> Result<Vec<f64>, String> {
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
