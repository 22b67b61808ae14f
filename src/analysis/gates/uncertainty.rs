//! Works out how far a metric can be trusted, given the case's validity issues, timeouts and missing samples.
//!
//! A gate never passes on an uncertain figure. It still fails if the figure is worse than the uncertainty can explain.

use statrs::distribution::{Binomial, DiscreteCDF};

use super::unfinished_sessions;
use crate::{
    analysis::{
        format::{CaseSummary, Figures, IssueScope},
        validity::LagBounds,
    },
    metric::{Distribution, IntervalStart, Metric, SampleSource, Scalar, Series, Statistic, Tag, ratio},
};

/// A percentile of few samples fails only if a server that meets its bound would give such samples this rarely.
const FALSE_FAILURE_PROBABILITY: f64 = 0.005;

/// The way in which a measured figure may differ from the true one.
#[derive(Clone, Copy, PartialEq)]
enum Bias {
    /// The figure may look better than it is, but not worse.
    Optimistic,
    /// The figure may look worse than it is, by as much as the client lagged.
    Delayed,
    /// The figure may be wrong in either direction, by any amount.
    Unbounded,
}

/// Returns how a validity issue biases a metric, or `None` if it does not affect the metric.
fn bias_of(scope: IssueScope, metric: Metric) -> Option<Bias> {
    let is_speed = metric.has_tag(Tag::Speed);
    let needs_slo = metric.has_tag(Tag::NeedsSlo);
    let is_distribution = matches!(metric, Metric::Series(..));
    let is_time_for_work = matches!(metric, Metric::Scalar(Scalar::Duration | Scalar::CostPerMillionOutputTokens));
    let is_work_over_time = metric.has_tag(Tag::Throughput) || is_time_for_work;
    match scope {
        IssueScope::All | IssueScope::ServerLost if metric.has_tag(Tag::Failures) => Some(Bias::Optimistic),
        IssueScope::All | IssueScope::ServerLost => Some(Bias::Unbounded),
        IssueScope::TokenCounts if metric.has_tag(Tag::NeedsTokenCounts) => Some(Bias::Unbounded),
        // A load that was never applied says nothing about the failures, or anything else, that it would cause.
        IssueScope::Load if !is_speed && !metric.has_tag(Tag::AppliedLoad) => Some(Bias::Optimistic),
        _ if !is_speed => None,
        IssueScope::Gaps => metric.has_tag(Tag::TokenGap).then_some(Bias::Unbounded),
        IssueScope::Streaming => metric.has_tag(Tag::NeedsStreaming).then_some(Bias::Optimistic),
        IssueScope::Slo => needs_slo.then_some(Bias::Delayed),
        IssueScope::Latencies => (is_distribution || needs_slo).then_some(Bias::Delayed),
        IssueScope::Load if is_work_over_time => Some(Bias::Unbounded),
        IssueScope::Work | IssueScope::Load | IssueScope::Cache | IssueScope::TokenCounts => Some(Bias::Optimistic),
        IssueScope::Machine | IssueScope::Profiled => Some(Bias::Unbounded),
    }
}

/// Why a metric of a case is uncertain, and how far.
pub(super) struct Uncertainty {
    pub reason: String,
    /// The best that the true value can be, if anything limits that.
    pub best_value: Option<f64>,
    /// Whether the true value may be far worse than the measured one.
    pub may_be_worse: bool,
}

impl Uncertainty {
    /// Returns `None` if the figure can be taken as it is. A percentile with few samples is left to `too_few_samples`.
    pub fn of(metric: Metric, case: &CaseSummary) -> Option<Self> {
        let mut causes: Vec<(Bias, String)> = Vec::new();
        for issue in &case.validity_issues {
            if let Some(bias) = bias_of(issue.scope, metric) {
                causes.push((bias, issue.reason.clone()));
            }
        }
        if let Some(reason) = missing_samples(metric, &case.pooled) {
            causes.push((Bias::Unbounded, reason));
        }
        if let Some(reason) = timed_out_samples(metric, &case.pooled) {
            causes.push((Bias::Optimistic, reason));
        }
        if let Some(reason) = unfinished_sessions::flattering_cause(metric, case) {
            causes.push((Bias::Optimistic, reason));
        }

        let has_bias = |wanted| causes.iter().any(|(bias, _)| *bias == wanted);
        let best_value = if has_bias(Bias::Unbounded) {
            None
        } else if has_bias(Bias::Delayed) {
            best_without_lag(metric, case)
        } else {
            best_with_full_lengths(metric, case)
        };
        let may_be_worse = has_bias(Bias::Unbounded) || has_bias(Bias::Optimistic);
        let (_, reason) = causes.into_iter().next()?;
        Some(Self { reason, best_value, may_be_worse })
    }
}

/// Returns a reason if fewer than half of the requests gave a sample of a time.
fn missing_samples(metric: Metric, figures: &Figures) -> Option<String> {
    let Metric::Series(series, _) = metric else { return None };
    if !metric.has_tag(Tag::Speed) || series == Series::Session || figures.metrics.series(series).is_none() {
        return None;
    }
    // ITL has a sample for each gap and not for each request. It comes from the requests that have a TPOT.
    let per_request_series = if series == Series::Itl { Series::Tpot } else { series };
    let count = figures.metrics.series(per_request_series).map_or(0, |distribution| distribution.count);
    let sampled = figures.requests.sampled();
    (2 * count < sampled).then(|| format!("only {count} of {sampled} requests have a sample of it"))
}

/// Returns a reason if timed-out requests make the metric look better than it is.
fn timed_out_samples(metric: Metric, figures: &Figures) -> Option<String> {
    let Metric::Series(series, statistic) = metric else { return None };
    let distribution = figures.metrics.series(series)?;
    let side = if series.is_speed() {
        distribution.is_upper_bound(statistic).then_some("worse")
    } else {
        distribution.is_lower_bound(statistic).then_some("higher")
    };
    Some(format!("{} requests timed out, so the true value is {}; raise `timeouts`", distribution.timed_out, side?))
}

/// Returns the measured value. If prompts or outputs were cut short, a token rate or a cost is what full ones would give.
fn best_with_full_lengths(metric: Metric, case: &CaseSummary) -> Option<f64> {
    let figures = &case.pooled;
    let value = figures.value(metric)?;
    if case.has_issue(IssueScope::Work) && metric == Metric::Scalar(Scalar::CostPerMillionOutputTokens) {
        return Some(value * figures.metrics.output_length_ratio?.min(1.0));
    }
    if !case.has_issue(IssueScope::Work) || !metric.has_tag(Tag::TokenRate) {
        return Some(value);
    }
    if metric == Metric::Scalar(Scalar::TotalTokensPerSecond) {
        return Some(value.max(figures.requested_tokens as f64 / figures.duration_s?));
    }
    Some(value / figures.metrics.output_length_ratio?.min(1.0))
}

/// Returns the best that a metric can be once the client's lag is taken out.
fn best_without_lag(metric: Metric, case: &CaseSummary) -> Option<f64> {
    match metric {
        // Every turn of a session may have been delayed.
        Metric::Series(Series::Session, _) => None,
        Metric::Series(series, statistic) if series.is_speed() => highest_speed_without_lag(statistic, case),
        Metric::Series(series, statistic) => lowest_time_without_lag(series, statistic, case),
        Metric::Scalar(Scalar::GoodRatio) => case.highest_good_ratio,
        Metric::Scalar(Scalar::Goodput) => {
            let requests = case.pooled.requests;
            // Any request outside the sample may have been good, unless it was abandoned.
            let outside_sample = requests.unsampled.saturating_sub(requests.abandoned) as f64;
            Some((case.highest_good_ratio? * requests.sampled() as f64 + outside_sample) / case.pooled.duration_s?)
        }
        Metric::Scalar(_) => None,
    }
}

/// Returns the most that a statistic of the speed per user can be, from the least that TPOT can be.
fn highest_speed_without_lag(statistic: Statistic, case: &CaseSummary) -> Option<f64> {
    let tpot_statistic = match statistic {
        Statistic::Count | Statistic::Std => return None,
        Statistic::Min => Statistic::Max,
        Statistic::P50 => Statistic::P50,
        _ => Statistic::Min,
    };
    ratio(1e3, lowest_time_without_lag(Series::Tpot, tpot_statistic, case)?)
}

fn lowest_time_without_lag(series: Series, statistic: Statistic, case: &CaseSummary) -> Option<f64> {
    let distribution = case.pooled.metrics.series(series)?;
    let lag = LagBounds::of(case);
    let mut lowest = distribution.get(statistic) - max_delay_ms(series, lag);

    // A stall delays only some requests, and so moves a percentile by only that many ranks. ITL's ranks are not requests.
    if series != Series::Itl
        && let Some(rank) = distribution.rank(statistic)
    {
        for (lower_rank, value) in distribution.order_statistics() {
            if lower_rank.saturating_add(lag.delayed_requests) <= rank {
                lowest = lowest.max(value);
            }
        }
    }
    Some(lowest)
}

/// Returns the most that the client's lag can have added to one sample of a series.
fn max_delay_ms(series: Series, lag: LagBounds) -> f64 {
    match series.source() {
        SampleSource::Interval(IntervalStart::Due, _) => lag.from_due_ms,
        _ => lag.from_sent_ms,
    }
}

/// Returns a reason if a percentile has too few samples. `location` says where they are, as in " in a repeat".
pub(crate) fn too_few_samples(metric: Metric, figures: &Figures, location: &str) -> Option<String> {
    let Metric::Series(_, statistic) = metric else { return None };
    let shortage = figures.sample_shortage(metric)?;
    let key = if figures.sessions.is_some() { "sessions" } else { "requests" };
    Some(format!(
        "a {} needs {} samples and there are {}{location}; raise `load.{key}`",
        statistic.name(),
        shortage.needed,
        shortage.available
    ))
}

/// Returns whether so many samples are above `bound` that the percentile must be too, however few samples there are.
pub(super) fn is_surely_above(bound: f64, metric: Metric, case: &CaseSummary) -> bool {
    let Metric::Series(series, statistic) = metric else { return false };
    // The bounds below are on times.
    let Some(distribution) = case.pooled.metrics.series(series).filter(|_| !series.is_speed()) else { return false };
    let Some(per_mille) = statistic.per_mille() else { return false };

    let lag = LagBounds::of(case);
    let above_and_not_delayed = min_samples_above(&distribution, bound).saturating_sub(lag.delayed_requests);
    let above_despite_delay = min_samples_above(&distribution, bound + max_delay_ms(series, lag));
    let above = above_and_not_delayed.max(above_despite_delay);

    // A server that just meets the bound puts each sample above it with the probability of the percentile's tail.
    let tail = 1.0 - per_mille as f64 / 1000.0;
    let Ok(binomial) = Binomial::new(tail, distribution.count) else { return false };
    above > 0 && binomial.sf(above - 1) < FALSE_FAILURE_PROBABILITY
}

/// Returns a lower bound on the number of samples above `bound`.
fn min_samples_above(distribution: &Distribution, bound: f64) -> u64 {
    let first_above = distribution.order_statistics().find(|(_, value)| *value > bound);
    first_above.map_or(0, |(rank, _)| (distribution.count + 1).saturating_sub(rank))
}
