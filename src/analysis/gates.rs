//! Holds a case to the gates, and beside its reference.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CaseSummary, Figures, Verdict,
    change::{RelativeChange, interval_of_mean},
    uncertainty::{self, too_few},
};
use crate::{
    metric::{Metric, Plain, Series, Statistic},
    spec::{Gate, Pace},
};

/// The metrics that are compared whatever the gates are.
pub(crate) const MAIN_METRICS: [Metric; 7] = [
    Metric::Plain(Plain::OutputTokensPerSecond),
    Metric::Plain(Plain::Goodput),
    Metric::Of(Series::Ttft, Statistic::P50),
    Metric::Of(Series::Ttft, Statistic::P99),
    Metric::Of(Series::Tpot, Statistic::P50),
    Metric::Of(Series::Latency, Statistic::P50),
    Metric::Of(Series::Latency, Statistic::P99),
];

/// One bound of one gate on one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GateResult {
    #[serde(flatten)]
    pub measured: Comparison,
    /// The highest value that passes.
    pub at_most: Option<f64>,
    /// The lowest value that passes.
    pub at_least: Option<f64>,
    /// The share by which the value may be worse than the reference.
    pub max_regression: Option<f64>,
    /// The gate's outcome.
    pub verdict: Verdict,
    /// The outcome in words.
    pub reason: String,
}

/// One metric of one case, and how it stands to the reference.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Comparison {
    /// The metric.
    pub metric: String,
    /// The case.
    pub case: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// What was measured. Beside a reference, it is the geometric mean of the repeats that were compared.
    pub value: Option<f64>,
    /// The same of the reference.
    pub reference: Option<f64>,
    /// `value` / `reference` − 1.
    pub change: Option<f64>,
    /// The 95% interval, from the repeats: of `change` beside a reference, else of the repeats' mean value.
    pub interval: Option<[f64; 2]>,
}

/// What a case is compared with.
#[derive(Clone, Copy)]
pub(super) enum Reference<'a> {
    /// It is the reference itself, or there is none.
    None,
    Unfit(&'a str),
    Fit {
        case: &'a CaseSummary,
        /// Each repeat has entries of its own, so only those that both have are alike.
        is_fresh: bool,
        has_same_slo: bool,
        /// Why a cache may have favoured one of the two, if it may.
        cache_doubt: Option<&'a str>,
    },
}

/// The 95% interval of the mean of the repeats' values, if each has one.
pub(crate) fn interval_of(metric: Metric, case: &CaseSummary) -> Option<[f64; 2]> {
    let value = |figures: &Figures| figures.value(metric).filter(|_| figures.shortage(metric).is_none());
    interval_of_mean(&case.each_repeat().iter().map(value).collect::<Option<Vec<_>>>()?)
}

impl Comparison {
    fn alone(name: &str, case: &CaseSummary) -> Self {
        let metric = Metric::parse(name);
        Self {
            metric: name.into(),
            case: case.name.clone(),
            variant: case.variant.clone(),
            value: metric.and_then(|metric| case.pooled.value(metric)),
            reference: None,
            change: None,
            interval: metric.and_then(|metric| interval_of(metric, case)),
        }
    }

    fn of(metric: Metric, case: &CaseSummary, change: &RelativeChange) -> Self {
        Self {
            value: Some(change.value),
            reference: Some(change.reference),
            change: change.share(),
            interval: change.interval(),
            ..Self::alone(&metric.to_string(), case)
        }
    }
}

impl GateResult {
    pub(super) fn new(metric: &str, case: &CaseSummary, verdict: Verdict, reason: impl Into<String>) -> Self {
        let measured = Comparison::alone(metric, case);
        Self { measured, at_most: None, at_least: None, max_regression: None, verdict, reason: reason.into() }
    }
}

pub(super) fn comparisons(case: &CaseSummary, reference: Reference) -> impl Iterator<Item = Comparison> {
    MAIN_METRICS
        .into_iter()
        .filter_map(move |metric| Some(Comparison::of(metric, case, &compare(metric, case, reference).ok()?)))
}

/// Every gate that applies to the case.
pub(super) fn judge(case: &CaseSummary, reference: Reference, gates: &[Gate]) -> Vec<GateResult> {
    let (mut results, has_reference) = (Vec::new(), !matches!(reference, Reference::None));
    for gate in gates.iter().filter(|gate| gate.applies_to(&case.name)) {
        let Some(metric) = Metric::parse(&gate.metric) else {
            results.push(GateResult::new(
                &gate.metric,
                case,
                Verdict::Inconclusive,
                "this inferlab has no such metric",
            ));
            continue;
        };
        if gate.has_bound() && (has_reference || !gate.is_on(Plain::OutputMatch)) {
            results.push(absolute(gate, metric, case, reference));
        }
        if let Some(allowance) = gate.max_regression.as_ref().filter(|_| has_reference) {
            results.push(relative(metric, allowance.share(), case, reference));
        }
    }
    results.extend(failures(case, reference, gates));
    results
}

/// One failed request fails a case, unless a gate says how many may.
pub(super) fn failures(case: &CaseSummary, reference: Reference, gates: &[Gate]) -> Option<GateResult> {
    let (failed, attempted) = (case.pooled.requests.failed, case.pooled.requests.attempted);
    // A comparison says nothing of repeats that the reference lacks, and two cases that both fail outright are alike.
    let can_compare = failed < attempted
        && match reference {
            Reference::None => true,
            Reference::Unfit(_) => false,
            Reference::Fit { case: other, .. } => other.load.repeats >= case.load.repeats,
        };
    let are_allowed = gates.iter().any(|gate| gate.applies_to(&case.name) && gate.allows_failures(can_compare));
    let reason = format!("{failed} of {attempted} requests failed; an `at_most` on `error_rate` would allow some");
    (failed > 0 && !are_allowed).then(|| GateResult {
        at_most: Some(0.0),
        ..GateResult::new(Plain::ErrorRate.name(), case, Verdict::Fail, reason)
    })
}

fn absolute(gate: &Gate, metric: Metric, case: &CaseSummary, reference: Reference) -> GateResult {
    let (verdict, reason) = match (case.pooled.value(metric), reference) {
        (None, Reference::Unfit(why)) if gate.is_on(Plain::OutputMatch) => (Verdict::Inconclusive, why.into()),
        (None, Reference::Fit { .. }) if gate.is_on(Plain::OutputMatch) && case.pooled.requests.ok > 0 => {
            let reason = "no output is of a prompt that the reference sent too; make the baseline with this gate in its spec, so that its prompts are not salted";
            (Verdict::Inconclusive, reason.into())
        }
        (value, _) => match (hold_to_bounds(gate, metric, value, case), cache_doubt(metric, reference)) {
            ((Verdict::Pass, _), Some(reason)) => (Verdict::Inconclusive, reason),
            (judged, _) => judged,
        },
    };
    GateResult {
        at_most: gate.at_most,
        at_least: gate.at_least,
        ..GateResult::new(&gate.metric, case, verdict, reason)
    }
}

fn hold_to_bounds(gate: &Gate, metric: Metric, value: Option<f64>, case: &CaseSummary) -> (Verdict, String) {
    let uncertainty = uncertainty::of(metric, case);
    if let Some(shortage) = too_few(metric, &case.pooled, "") {
        let is_limited = uncertainty.as_ref().is_none_or(|uncertainty| uncertainty.best.is_some());
        if is_limited && gate.at_most.is_some_and(|most| uncertainty::is_surely_above(most, metric, case)) {
            return (Verdict::Fail, "too many of its samples are above its bound".into());
        }
        return (Verdict::Inconclusive, uncertainty.map_or(shortage, |uncertainty| uncertainty.reason));
    }
    match (value, uncertainty) {
        (_, Some(uncertainty)) => match uncertainty.best {
            Some(best) if uncertainty::is_beyond(best, metric, gate.at_least, gate.at_most) => {
                (Verdict::Fail, "it is beyond its bound, whatever its doubts".into())
            }
            _ => (Verdict::Inconclusive, uncertainty.reason),
        },
        (None, None) => (Verdict::Inconclusive, "it was not measured".into()),
        (Some(value), None) if gate.at_most.is_some_and(|most| value > most) => {
            (Verdict::Fail, "it is above its bound".into())
        }
        (Some(value), None) if gate.at_least.is_some_and(|least| value < least) => {
            (Verdict::Fail, "it is below its bound".into())
        }
        (Some(_), None) => (Verdict::Pass, "it is within its bound".into()),
    }
}

fn cache_doubt(metric: Metric, reference: Reference) -> Option<String> {
    match reference {
        Reference::Fit { cache_doubt: Some(reason), .. } if metric.is_speed() => Some(reason.into()),
        _ => None,
    }
}

/// Why a case that looks no worse than its reference may still be worse.
fn doubt_about_pass(metric: Metric, case: &CaseSummary, reference: Reference) -> Option<String> {
    let Reference::Fit { case: other, .. } = reference else { return None };
    let failures = || {
        let requests = other.pooled.requests;
        let counts = format!("{} of {}", requests.failed, requests.attempted);
        other.has_many_failures().then(|| format!("in the reference, {counts} requests failed; make it again"))
    };
    own_or_reference_doubt(metric, case, other)
        .or_else(failures)
        .or_else(|| cache_doubt(metric, reference))
        .or_else(|| less_work(metric, case, other))
}

fn own_or_reference_doubt(metric: Metric, case: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    let own = uncertainty::of(metric, case).map(|own| own.reason);
    own.or_else(|| uncertainty::of(metric, reference).map(|other| format!("in the reference, {}", other.reason)))
}

/// Why a case that looks worse than its reference may not be.
fn doubt_about_failure(
    metric: Metric,
    allowance: f64,
    change: &RelativeChange,
    case: &CaseSummary,
    reference: &CaseSummary,
) -> Option<String> {
    let reason = own_or_reference_doubt(metric, case, reference)?;
    let own = uncertainty::of(metric, case);
    let other = uncertainty::of(metric, reference);
    // A reference that was only delayed looks worse than it is, which makes the failure smaller and not larger.
    let is_reference_sound = other.is_none_or(|other| !other.may_be_worse);
    let best = own.map_or(case.pooled.value(metric), |own| own.best);
    let stands = best.zip(case.pooled.value(metric)).is_some_and(|(best, measured)| {
        let factor = if best == measured { 1.0 } else { best / measured };
        factor > 0.0 && change.scaled(factor).verdict(metric.worse(), allowance) == Verdict::Fail
    });
    (!is_reference_sound || !stands).then_some(reason)
}

fn relative(metric: Metric, allowance: f64, case: &CaseSummary, reference: Reference) -> GateResult {
    let result = |verdict, reason| GateResult {
        max_regression: Some(allowance),
        ..GateResult::new(&metric.to_string(), case, verdict, reason)
    };
    let change = match compare(metric, case, reference) {
        Ok(change) => change,
        Err(reason) => {
            // A doubt names the cause of a missing figure.
            let doubt = uncertainty::of(metric, case).filter(|_| case.pooled.value(metric).is_none());
            let result = result(Verdict::Inconclusive, doubt.map_or(reason, |doubt| doubt.reason));
            return GateResult { measured: Comparison { interval: None, ..result.measured }, ..result };
        }
    };
    let verdict = change.verdict(metric.worse(), allowance);
    let doubt = match (verdict, reference) {
        (Verdict::Fail, Reference::Fit { case: other, .. }) => {
            let was_warmer = other.pooled.metrics.cached_ratio > case.pooled.metrics.cached_ratio;
            let by_cache = cache_doubt(metric, reference).filter(|_| was_warmer);
            doubt_about_failure(metric, allowance, &change, case, other).or(by_cache)
        }
        _ => doubt_about_pass(metric, case, reference),
    };
    let points = "with one repeat, only the two points were compared";
    let (verdict, reason) = match (doubt, verdict) {
        (Some(reason), _) => (Verdict::Inconclusive, reason),
        (_, Verdict::Pass) if change.has_repeats() => (Verdict::Pass, "its interval is within the allowance".into()),
        (_, Verdict::Fail) if change.has_repeats() => (Verdict::Fail, "its interval is beyond the allowance".into()),
        (_, Verdict::Pass) => (Verdict::Pass, format!("it is within the allowance; {points}")),
        (_, Verdict::Fail) => (Verdict::Fail, format!("it is beyond the allowance; {points}")),
        _ => {
            let remedy = match change.more_repeats(metric.worse(), allowance) {
                Some(1) => "1 more repeat of each would likely settle it".into(),
                Some(more) => format!("about {more} more repeats of each would likely settle it"),
                None => "the change is so near it that even 1,000 repeats are unlikely to settle it".into(),
            };
            (Verdict::Inconclusive, format!("its interval spans the allowance; {remedy}"))
        }
    };
    GateResult { measured: Comparison::of(metric, case, &change), ..result(verdict, reason) }
}

/// Shorter outputs make a request quicker, and could hide a slower server.
fn less_work(metric: Metric, case: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    let share = case.pooled.metrics.output_length_ratio? / reference.pooled.metrics.output_length_ratio?;
    (share < 0.9 && metric.follows_output_length()).then(|| {
        let percent = (100.0 * share).floor();
        format!("its outputs had {percent}% of the reference's tokens; set `request.ignore_eos`, or gate `tpot_ms`")
    })
}

/// The error says why there is nothing to compare.
fn compare(metric: Metric, case: &CaseSummary, reference: Reference) -> Result<RelativeChange, String> {
    let (reference, is_fresh) = match reference {
        Reference::None => return Err("there is no reference".into()),
        Reference::Unfit(why) => return Err(why.into()),
        Reference::Fit { has_same_slo: false, .. } if metric.follows_slo() => {
            return Err("the baseline has another `slo`; make it again with this spec".into());
        }
        Reference::Fit { case, is_fresh, .. } => (case, is_fresh),
    };
    let (mut before, mut after) = (reference.each_repeat(), case.each_repeat());
    // Where the repeats differ in their work by design, that difference is no noise, and pairing takes it out.
    let work = |figures: &Figures| figures.asked_tokens as f64 / figures.requests.attempted.max(1) as f64;
    let is_paired = matches!(case.load.pace, Pace::Open { arrival, .. } if arrival.shape().is_some())
        || (is_fresh && case.load.duration_s.is_none() && after.iter().any(|repeat| work(repeat) != work(&after[0])));
    if is_fresh || is_paired {
        let both = before.len().min(after.len());
        (before, after) = (&before[..both], &after[..both]);
    }
    let values = |repeats: &[Figures], whose: &str| -> Result<Vec<f64>, String> {
        let place = if repeats.len() > 1 { format!(" in a repeat{whose}") } else { whose.replace(" of", " in") };
        let value = |figures: &Figures| match (figures.value(metric), too_few(metric, figures, &place)) {
            (None, _) => Err(format!("it was not measured{place}")),
            (_, Some(reason)) => Err(reason),
            (Some(value), None) => Ok(value),
        };
        repeats.iter().map(value).collect()
    };
    let after = values(after, "")?;
    Ok(RelativeChange::between(&values(before, " of the reference")?, &after, is_paired))
}
