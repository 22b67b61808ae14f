//! What the doubts, timeouts and missing samples of a case leave unknown about one of its metrics.
//!
//! A gate never passes on an uncertain figure. It still fails if the figure is worse than any of them could explain.

use statrs::distribution::{Binomial, DiscreteCDF};

use super::{CaseSummary, Distribution, Figures, IssueScope, validity::Lag};
use crate::metric::{Metric, Plain, Series, Worse};

/// A percentile of few samples fails only if a server that meets its bound would give such samples this rarely.
const CHANCE_OF_FALSE_FAILURE: f64 = 0.005;

/// What a doubt does to a metric.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// The true value is no better than the measured one.
    Flatters,
    /// The true value may be better by as much as the client lagged.
    Delays,
    Unknown,
}

fn effect(scope: IssueScope, metric: Metric) -> Option<Effect> {
    let is_gap = matches!(metric, Metric::Of(Series::Tpot | Series::Itl, _));
    let rests_on_counts = metric.is_token_rate()
        || matches!(
            metric,
            Metric::Of(Series::Tpot | Series::OutputTokens, _) | Metric::Plain(Plain::OutputLengthRatio)
        );
    let describes_load = matches!(
        metric,
        Metric::Of(Series::SendDelay, _) | Metric::Plain(Plain::PeakConcurrency | Plain::OfferedRate | Plain::SentRate)
    );
    match scope {
        IssueScope::All | IssueScope::ServerLost if metric == Metric::Plain(Plain::ErrorRate) => Some(Effect::Flatters),
        IssueScope::All | IssueScope::ServerLost => Some(Effect::Unknown),
        IssueScope::TokenCounts if rests_on_counts => Some(Effect::Unknown),
        // A load that was never applied says nothing about the failures, or anything else, that it would cause.
        IssueScope::Load if !metric.is_speed() && !describes_load => Some(Effect::Flatters),
        _ if !metric.is_speed() => None,
        IssueScope::Gaps => is_gap.then_some(Effect::Unknown),
        IssueScope::Slo => metric.follows_slo().then_some(Effect::Delays),
        IssueScope::Latencies => (matches!(metric, Metric::Of(..)) || metric.follows_slo()).then_some(Effect::Delays),
        IssueScope::Load if metric.is_throughput() || metric == Metric::Plain(Plain::Duration) => Some(Effect::Unknown),
        IssueScope::Work | IssueScope::Load | IssueScope::Cache | IssueScope::TokenCounts => Some(Effect::Flatters),
        IssueScope::Machine => Some(Effect::Unknown),
    }
}

/// Why a metric of a case is uncertain, and how far.
pub(super) struct Uncertainty {
    pub reason: String,
    /// The best that the true value can be, if anything limits that.
    pub best: Option<f64>,
    /// Whether the true value may be far worse than the measured one.
    pub may_be_worse: bool,
}

/// `None` if the figure can be taken as it is. Too few samples are left to `too_few`.
pub(super) fn of(metric: Metric, case: &CaseSummary) -> Option<Uncertainty> {
    let doubts = case.doubts.iter().filter_map(|doubt| Some((effect(doubt.scope, metric)?, doubt.reason.clone())));
    let mut causes: Vec<(Effect, String)> = doubts.collect();
    causes.extend(missing_samples(metric, &case.pooled).map(|reason| (Effect::Unknown, reason)));
    causes.extend(timeouts(metric, &case.pooled).map(|reason| (Effect::Flatters, reason)));
    let has = |wanted| causes.iter().any(|(effect, _)| *effect == wanted);
    let best = match (has(Effect::Unknown), has(Effect::Delays)) {
        (true, _) => None,
        (false, true) => without_delays(metric, case),
        (false, false) => with_full_lengths(metric, case),
    };
    let may_be_worse = has(Effect::Unknown) || has(Effect::Flatters);
    causes.into_iter().next().map(|(_, reason)| Uncertainty { reason, best, may_be_worse })
}

/// The value of a metric, or of a token rate the most that it could be if every request had all its tokens.
fn with_full_lengths(metric: Metric, case: &CaseSummary) -> Option<f64> {
    let figures = &case.pooled;
    let value = figures.value(metric)?;
    match metric {
        _ if !case.doubts.iter().any(|doubt| doubt.scope == IssueScope::Work) => Some(value),
        Metric::Plain(Plain::TotalTokensPerSecond) => {
            Some(value.max(figures.asked_tokens as f64 / figures.duration_s?))
        }
        _ if metric.is_token_rate() => Some(value / figures.metrics.output_length_ratio?.min(1.0)),
        _ => Some(value),
    }
}

fn missing_samples(metric: Metric, figures: &Figures) -> Option<String> {
    let Metric::Of(series, _) = metric else { return None };
    // ITL has a sample for each gap, and comes from the requests that have a TPOT.
    let counted = if series == Series::Itl { Series::Tpot } else { series };
    figures.metrics.series(series).filter(|_| metric.is_speed())?;
    let count = figures.metrics.series(counted).map_or(0, |samples| samples.count);
    let attempted = figures.requests.attempted;
    (2 * count < attempted).then(|| format!("only {count} of {attempted} requests have a sample of it"))
}

fn timeouts(metric: Metric, figures: &Figures) -> Option<String> {
    let Metric::Of(series, statistic) = metric else { return None };
    let samples = figures.metrics.series(series).filter(|samples| samples.is_lower_bound(statistic))?;
    Some(format!("{} requests timed out, so the true value is higher; raise `timeouts`", samples.timed_out))
}

/// The best that a metric can be once the client's lag is taken out.
fn without_delays(metric: Metric, case: &CaseSummary) -> Option<f64> {
    match metric {
        Metric::Of(series, statistic) => {
            let samples = case.pooled.metrics.series(series)?;
            let lag = Lag::of(case);
            let delay = delay_ms(series, lag);
            let lowered = samples.get(statistic) - delay;
            // A stall touches only some requests, and so moves a percentile by only that many ranks.
            let rank = samples.rank(statistic).filter(|_| series != Series::Itl).unwrap_or(0);
            let untouched = samples.ranked().filter(|(lower, _)| lower.saturating_add(lag.requests) <= rank);
            Some(untouched.map(|(_, value)| value).fold(lowered, f64::max))
        }
        Metric::Plain(Plain::GoodRatio) => case.highest_good_ratio,
        Metric::Plain(Plain::Goodput) => {
            Some(case.highest_good_ratio? * case.pooled.requests.attempted as f64 / case.pooled.duration_s?)
        }
        Metric::Plain(_) => None,
    }
}

fn delay_ms(series: Series, lag: Lag) -> f64 {
    if matches!(series, Series::TtftFromDue | Series::LatencyFromDue) { lag.from_due_ms } else { lag.from_sent_ms }
}

/// Whether `best` is still outside a bound, on the side on which the metric is worse.
pub(super) fn is_beyond(best: f64, metric: Metric, at_least: Option<f64>, at_most: Option<f64>) -> bool {
    let is_above = at_most.is_some_and(|most| best > most);
    let is_below = at_least.is_some_and(|least| best < least);
    match metric.worse() {
        Worse::Higher => is_above,
        Worse::Lower => is_below,
        Worse::Either => is_above || is_below,
    }
}

/// `place` says where the samples are, as in " in a repeat".
pub(super) fn too_few(metric: Metric, figures: &Figures, place: &str) -> Option<String> {
    let ((needed, count), Metric::Of(_, statistic)) = (figures.shortage(metric)?, metric) else { return None };
    Some(format!("a {} needs {needed} samples and there are {count}{place}; raise `load.requests`", statistic.name()))
}

/// Whether so many samples are above `bound` that the percentile is too, however few samples there are.
pub(super) fn is_surely_above(bound: f64, metric: Metric, case: &CaseSummary) -> bool {
    let Metric::Of(series, statistic) = metric else { return false };
    let (Some(samples), Some(per_mille)) = (case.pooled.metrics.series(series), statistic.per_mille()) else {
        return false;
    };
    let lag = Lag::of(case);
    let untouched = count_above(&samples, bound).saturating_sub(lag.requests);
    let above = untouched.max(count_above(&samples, bound + delay_ms(series, lag)));
    let tail = 1.0 - per_mille as f64 / 1000.0;
    above > 0 && Binomial::new(tail, samples.count).is_ok_and(|chance| chance.sf(above - 1) < CHANCE_OF_FALSE_FAILURE)
}

/// At least this many of the samples are above `bound`.
fn count_above(samples: &Distribution, bound: f64) -> u64 {
    let first = samples.ranked().find(|(_, value)| *value > bound);
    first.map_or(0, |(rank, _)| (samples.count + 1).saturating_sub(rank))
}
