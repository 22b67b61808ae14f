//! Picks the best of a summary's capacities, and says what keeps that choice from being clear.

use super::slo_share::may_have_failed_by_chance;
use crate::{
    analysis::{
        format::{BestChoice, Capacity, CaseSummary, Summary, Verdict},
        gates::confidence_interval,
    },
    case_key::Point,
    metric::{Direction, Metric, Scalar},
};

/// Points that differ only under these keys are ways of serving the same requests to the same standard.
const DEPLOYMENT_KEYS: [&str; 9] =
    ["target", "request", "timeouts", "cost", "vars", "variants", "load.concurrency", "load.rate", "load.trace.speed"];
/// These keys are under one of the above, and yet change how much work a request is.
const REQUEST_WORK_KEYS: [&str; 4] = ["request.batch_size", "request.cancel", "request.ignore_eos", "request.stop"];
/// The first of these that every candidate has decides.
const METRICS: [Scalar; 3] =
    [Scalar::CostPerMillionOutputTokens, Scalar::OutputTokensPerSecond, Scalar::RequestsPerSecond];
/// Without repeats to show the noise, a smaller lead than this is taken to be within it.
const ASSUMED_NOISE: f64 = 0.05;

/// A capacity with a load that met the SLO and the gates.
struct Candidate<'a> {
    capacity: &'a Capacity,
    case: &'a CaseSummary,
}

/// Returns the best capacity under each workload. It reads only the summary, so it serves for joined points too.
pub(crate) fn best_choices(summary: &Summary) -> Vec<BestChoice> {
    if summary.capacity.len() < 2 {
        return Vec::new();
    }
    let mut groups: Vec<(Option<Point>, Vec<&Capacity>)> = Vec::new();
    for capacity in &summary.capacity {
        let workload = workload_of(capacity.point.as_ref());
        match groups.iter_mut().find(|(other, _)| *other == workload) {
            Some((_, members)) => members.push(capacity),
            None => groups.push((workload, vec![capacity])),
        }
    }

    if groups.len() == summary.capacity.len() {
        let keys = groups[0].0.iter().flat_map(|workload| workload.0.keys()).map(|key| format!("`{key}`"));
        let keys = Vec::from_iter(keys).join(", ");
        let reason = format!("the points differ in their workload ({keys}), so they are no alternatives");
        return vec![BestChoice { reason, ..BestChoice::default() }];
    }
    let choose_in = |(workload, members): (Option<Point>, Vec<&Capacity>)| {
        let choice = choose(summary, &members, workload.as_ref());
        BestChoice { workload, ..choice }
    };
    groups.into_iter().map(choose_in).collect()
}

/// Returns the values of a point that change what is sent or how it is judged, if it has any.
pub(crate) fn workload_of(point: Option<&Point>) -> Option<Point> {
    let is_under_any = |key: &str, parents: &[&str]| {
        let mut rests = parents.iter().filter_map(|parent| key.strip_prefix(parent));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let mut values = point?.0.clone();
    values.retain(|key, _| !is_under_any(key, &DEPLOYMENT_KEYS) || is_under_any(key, &REQUEST_WORK_KEYS));
    // A sweep may replace the whole of `request`.
    for key in REQUEST_WORK_KEYS {
        let value = point?.0.get("request").and_then(|request| request.get(key.strip_prefix("request.")?));
        values.extend(value.map(|value| (key.into(), value.clone())));
    }
    (!values.is_empty()).then_some(Point(values))
}

fn choose(summary: &Summary, members: &[&Capacity], workload: Option<&Point>) -> BestChoice {
    let mut candidates = Vec::new();
    // A point whose server crashed is nothing to deploy, whatever it carried before.
    let has_failed = |capacity: &Capacity| {
        summary.points.iter().any(|point| point.error.is_some() && capacity.point.as_ref() == Some(&point.point))
    };
    for &capacity in members.iter().filter(|capacity| !has_failed(capacity)) {
        let index = capacity.case_key().and_then(|key| summary.position_of(key));
        candidates.extend(index.map(|index| Candidate { capacity, case: &summary.cases[index] }));
    }
    let is_known_for_all = |metric: &Metric| candidates.iter().all(|candidate| candidate.value(*metric).is_some());
    let metric = METRICS.into_iter().map(Metric::Scalar).find(is_known_for_all).filter(|_| !candidates.is_empty());
    let Some(metric) = metric else {
        return BestChoice {
            reason: "no configuration that ran to its end was shown to meet the SLO and the gates".into(),
            ..BestChoice::default()
        };
    };
    candidates.sort_by(|a, b| merit(b.case, metric).total_cmp(&merit(a.case, metric)));
    let best = &candidates[0];

    let mut doubts = Vec::from_iter(candidates.get(1).and_then(|second| noise_doubt(best, second, metric)));
    doubts.extend(candidates[1..].iter().find_map(|other| higher_load_doubt(summary, best, other, metric)));
    doubts.extend(unmeasured_doubt(summary, members, workload));
    let is_priced = |candidate: &Candidate| candidate.capacity.cost_per_million_output_tokens.is_some();
    if candidates.iter().any(is_priced) && !candidates.iter().all(is_priced) {
        doubts.push("only some have a price, so their costs were not compared".into());
    }

    let is_clear = doubts.is_empty();
    let mut clauses = vec![describe_lead(&candidates, metric)];
    clauses.extend(doubts);
    if !best.capacity.limit_found {
        clauses.push("its own limit was not found, so it may carry more".into());
    }
    BestChoice {
        workload: None,
        variant: best.capacity.variant.clone(),
        point: best.capacity.point.clone(),
        case: best.capacity.case.clone(),
        metric: Some(metric.to_string()),
        is_clear,
        reason: clauses.join("; "),
    }
}

impl Candidate<'_> {
    fn value(&self, metric: Metric) -> Option<f64> {
        self.case.pooled.value(metric)
    }
}

/// Returns a number that is in proportion to how good a case is by the metric.
fn merit(case: &CaseSummary, metric: Metric) -> f64 {
    let is_lower_better = metric.worse_direction() == Direction::Higher;
    case.pooled.value(metric).map_or(0.0, |value| if is_lower_better { value.recip() } else { value })
}

fn label(variant: Option<&String>, point: Option<&Point>) -> String {
    match (variant, point) {
        (Some(variant), Some(point)) => format!("`{variant} [{point}]`"),
        (Some(variant), None) => format!("`{variant}`"),
        (None, point) => format!("`{}`", point.map(Point::to_string).unwrap_or_default()),
    }
}

fn label_of(capacity: &Capacity) -> String {
    label(capacity.variant.as_ref(), capacity.point.as_ref())
}

/// Says how far the first of the candidates is ahead of the second.
fn describe_lead(candidates: &[Candidate], metric: Metric) -> String {
    let [best, second, ..] = candidates else {
        return "it is the only one that was shown to meet the SLO and the gates".into();
    };
    let merit_ratio = merit(best.case, metric) / merit(second.case, metric);
    let second = label_of(second.capacity);
    if metric == Metric::Scalar(Scalar::CostPerMillionOutputTokens) {
        format!("it has the lowest cost per token, {:.0}% below {second}", 100.0 * (1.0 - merit_ratio.recip()))
    } else {
        format!("it has the highest throughput, {:.0}% above {second}", 100.0 * (merit_ratio - 1.0))
    }
}

fn noise_doubt(best: &Candidate, second: &Candidate, metric: Metric) -> Option<String> {
    match confidence_interval(metric, best.case).zip(confidence_interval(metric, second.case)) {
        Some(([low, high], [second_low, second_high])) => (low <= second_high && second_low <= high)
            .then(|| "that difference is within the noise between the repeats".into()),
        None => {
            // Each request of a short case is a large share of it.
            let fewest_requests = best.case.pooled.requests.ok.min(second.case.pooled.requests.ok);
            let noise = ASSUMED_NOISE.max((fewest_requests as f64).sqrt().recip());
            (merit(best.case, metric) < (1.0 + noise) * merit(second.case, metric))
                .then(|| "so small a difference may be noise, which `load.repeats` would show".into())
        }
    }
}

/// Returns a doubt if another candidate may be better at a load that was not measured.
fn higher_load_doubt(summary: &Summary, best: &Candidate, other: &Candidate, metric: Metric) -> Option<String> {
    let name = label_of(other.capacity);
    let failing_key = other.capacity.failing_case.as_deref().map(|case| other.capacity.key_of(case));
    let Some(failing) = failing_key.and_then(|key| summary.position_of(key)).map(|index| &summary.cases[index]) else {
        return Some(format!("the limit of {name} was not found, so it may do better at a higher load"));
    };
    if may_have_failed_by_chance(failing) && (1.0 + ASSUMED_NOISE) * merit(failing, metric) > merit(best.case, metric) {
        return Some(format!("{name} did as well at {}, where it may have missed the SLO by chance", failing.name));
    }
    // Its true capacity is below the load that failed, and so has at most about that load's throughput.
    (merit(failing, metric) > merit(best.case, metric))
        .then(|| format!("{name} may do better at a load between {} and {}", other.case.name, failing.name))
}

/// Returns a doubt if a variant or a point was shown neither to meet the SLO nor to miss it.
fn unmeasured_doubt(summary: &Summary, members: &[&Capacity], workload: Option<&Point>) -> Option<String> {
    let undecided = members.iter().find(|capacity| capacity.case.is_none() && capacity.failing_case.is_none());
    let mut points = summary.points.iter().filter(|point| workload_of(Some(&point.point)).as_ref() == workload);
    let unfinished = points.find(|point| point.error.is_some() || point.verdict == Verdict::Interrupted);
    let name = undecided.copied().map(label_of).or(unfinished.map(|point| label(None, Some(&point.point))))?;
    Some(format!("the limit of {name} is not known"))
}
