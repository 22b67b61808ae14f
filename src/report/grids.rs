//! The tables and sentences that the terminal, Markdown and HTML reports share. Their text is not yet escaped.

use serde::Serialize;

use super::{number, optional};
use crate::{
    analysis::{CaseSummary, Comparison, GateResult, PopulationSummary, Summary, TargetSummary, Verdict, label},
    progress::bytes,
    text::{excerpt, name_of},
};

#[derive(Serialize)]
pub(super) struct ReportGrid {
    pub title: String,
    pub head: Vec<String>,
    pub numeric: Vec<bool>,
    pub rows: Vec<Vec<String>>,
}

impl ReportGrid {
    /// Each column is a heading, which starts with `>` if it is of numbers. One that no row fills is left out.
    fn new(title: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let rows: Vec<Vec<String>> = rows.into_iter().collect();
        let kept: Vec<usize> = (0..columns.len()).filter(|&at| rows.iter().any(|row| !row[at].is_empty())).collect();
        Self {
            title: title.into(),
            head: kept.iter().map(|&at| columns[at].trim_start_matches('>').into()).collect(),
            numeric: kept.iter().map(|&at| columns[at].starts_with('>')).collect(),
            rows: rows.iter().map(|row| kept.iter().map(|&at| row[at].clone()).collect()).collect(),
        }
    }
}

/// The verdict as a report shows it. A run that was asked nothing has not passed anything.
pub(super) fn verdict(summary: &Summary) -> String {
    if summary.has_no_gates() { "no gates".into() } else { name_of(summary.verdict) }
}

/// The share of all measured requests that met the SLO, if there is one and that is known for each case.
fn good_share(summary: &Summary) -> Option<f64> {
    let attempted = |case: &CaseSummary| case.pooled.requests.attempted as f64;
    let good: Option<f64> =
        summary.cases.iter().map(|case| Some(case.pooled.metrics.good_ratio? * attempted(case))).sum();
    Some(good? / summary.cases.iter().map(attempted).sum::<f64>()).filter(|share| share.is_finite())
}

/// The verdict's cause, in a sentence.
pub(super) fn headline(summary: &Summary) -> String {
    let with = |verdict| summary.gates.iter().filter(|gate| gate.verdict == verdict).count();
    let (failed, unsure, all) = (with(Verdict::Fail), with(Verdict::Inconclusive), summary.gates.len());
    let gates = if all == 1 { "gate" } else { "gates" };
    let requests: u64 = summary.cases.iter().map(|case| case.pooled.requests.attempted).sum();
    let errors: u64 = summary.cases.iter().map(|case| case.pooled.requests.failed).sum();
    let outcome = match &summary.search[..] {
        _ if summary.verdict == Verdict::Interrupted => "The run did not come to its end".into(),
        [only] => match only.highest_passing_rate {
            Some(rate) if !only.found_limit => {
                format!("The highest rate that passed is {rate} requests a second, and the limit was not found")
            }
            Some(rate) => format!("The highest rate that passed is {rate} requests a second"),
            None => "No rate passed".into(),
        },
        [] if all == 0 => match good_share(summary) {
            Some(share) => {
                format!("There were no gates to pass or fail, and {} of the requests met the SLO", percent(share))
            }
            None => "There were no gates to pass or fail".into(),
        },
        [] if failed > 0 => format!("{failed} of {all} {gates} failed"),
        [] if unsure > 0 && summary.allow_inconclusive => {
            format!("{unsure} of {all} {gates} could not be decided, which the spec allows")
        }
        [] if unsure > 0 => format!("{unsure} of {all} {gates} could not be decided"),
        [] => format!("{all} of {all} {gates} passed"),
        all => {
            let passing = all.iter().filter(|found| found.highest_passing_rate.is_some()).count();
            format!("{passing} of {} variants passed at some rate", all.len())
        }
    };
    let first = summary.cases.iter().flat_map(|case| &case.errors).next().filter(|_| errors == requests);
    let cause = first.map_or(String::new(), |group| format!(" The first error: {}", excerpt(&group.message, 200)));
    format!("{outcome}. {} of {requests} requests succeeded.{cause}", requests - errors)
}

pub(crate) fn target_facts(target: &TargetSummary) -> Vec<(String, String)> {
    let mut facts = vec![
        ("target", Some(target.kind.clone())),
        ("url", target.url.clone()),
        ("dialect", target.server.map(name_of)),
        ("model", target.model.clone()),
        ("device", target.device.clone()),
    ];
    if let Some(loaded) = &target.loaded {
        let [weights, peak, cache] = [loaded.weight_bytes, loaded.cache_peak_bytes, loaded.cache_bytes].map(bytes);
        facts.push(("engine", Some(format!("{}, loaded in {} s", loaded.architecture, number(loaded.load_s)))));
        facts.push(("memory", Some(format!("{weights} of weights; {peak} used of {cache} of cache"))));
    }
    facts.into_iter().filter_map(|(label, text)| Some((label.into(), text?))).collect()
}

/// What was sent and to what. A fact in which the variants differ is given for each.
pub(super) fn facts(summary: &Summary) -> Vec<(String, String)> {
    let of = |target, cache: &crate::analysis::CacheSummary| {
        [target_facts(target), vec![("cache".into(), format!("{}: {}", name_of(cache.policy), cache.detail))]].concat()
    };
    let each: Vec<_> = summary.variants.iter().map(|variant| of(&variant.target, &variant.cache)).collect();
    let is_common = |fact: &(String, String)| each.iter().all(|own| own.contains(fact));
    let mut facts: Vec<_> = of(&summary.target, &summary.cache).into_iter().filter(is_common).collect();
    for (variant, own) in summary.variants.iter().zip(&each) {
        let name = variant.name.as_deref().unwrap_or_default();
        let differing = own.iter().filter(|fact| !is_common(fact));
        facts.extend(differing.map(|(label, text)| (format!("{label} of {name}"), text.clone())));
    }
    let population = &summary.population;
    facts.push(("population".into(), format!("{} entries, sha256 {}", population.entries, population.sha256)));
    facts.extend(source_facts(population));
    facts.extend(summary.baseline.clone().map(|folder| ("baseline".into(), folder)));
    facts.extend(summary.shard.as_ref().map(|shard| match shard.index {
        Some(index) => ("shard".into(), format!("{index}/{}", shard.count)),
        None => ("shards".into(), format!("{}, merged", shard.count)),
    }));
    facts
}

/// What the population leaves out of its source.
pub(crate) fn source_facts(population: &PopulationSummary) -> Vec<(String, String)> {
    let dropped: Vec<String> = population.dropped.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let facts = [("rows passed over", dropped.join(", ")), ("fields ignored", population.ignored_fields.join(", "))];
    facts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| (label.into(), text)).collect()
}

/// Those that have rows: what the verdict rests on, and then the figures.
pub(super) fn all(summary: &Summary) -> Vec<ReportGrid> {
    let grids = [search(summary), gates(summary), overview(summary), changes(summary)];
    grids.into_iter().filter(|grid| !grid.rows.is_empty()).collect()
}

/// A share that is not whole never looks it.
fn percent(share: f64) -> String {
    match format!("{:.1}%", 100.0 * share) {
        text if text == "100.0%" && share < 1.0 => "99.9%".into(),
        text => text.replace(".0%", "%"),
    }
}

fn signed(share: f64) -> String {
    format!("{:+.1}%", 100.0 * share)
}

fn overview(summary: &Summary) -> ReportGrid {
    let row = |case: &CaseSummary| {
        let metrics = &case.pooled.metrics;
        let rates = [metrics.requests_per_s, metrics.output_tokens_per_s, metrics.total_tokens_per_s];
        let medians = [metrics.ttft_ms, metrics.tpot_ms, metrics.itl_ms, metrics.latency_ms].map(|one| Some(one?.p50));
        let extras =
            [metrics.good_ratio.map(percent), metrics.goodput_per_s.map(number), metrics.output_match.map(percent)];
        [case.label()]
            .into_iter()
            .chain(rates.into_iter().chain(medians).map(optional))
            .chain([case.pooled.requests.failed.to_string()])
            .chain(extras.map(Option::unwrap_or_default))
            .collect()
    };
    let columns =
        "case,>requests/s,>output tok/s,>total tok/s,>TTFT,>TPOT,>ITL,>latency,>failed,>good,>goodput/s,>output match";
    ReportGrid::new(
        "throughput, and median times in ms",
        &columns.split(',').collect::<Vec<_>>(),
        summary.cases.iter().map(row),
    )
}

fn changes(summary: &Summary) -> ReportGrid {
    let row = |one: &Comparison| {
        let interval = one.interval.map(|[low, high]| format!("{} to {}", signed(low), signed(high)));
        vec![
            label(&one.case, one.variant.as_deref()),
            one.metric.clone(),
            optional(one.reference),
            optional(one.value),
            one.change.map_or("-".into(), signed),
            interval.unwrap_or_default(),
        ]
    };
    let reference = match summary.variants.first().and_then(|first| first.name.as_deref()) {
        Some(first) if summary.baseline.is_none() => first,
        _ => "the baseline",
    };
    let columns = ["case", "metric", ">reference", ">value", ">change", ">95% interval"];
    ReportGrid::new(&format!("changes against {reference}"), &columns, summary.comparisons.iter().map(row))
}

/// Its value, bound and interval.
pub(super) fn gate_cells(gate: &GateResult) -> [String; 3] {
    let Comparison { value, reference, change, interval, .. } = gate.measured;
    if let Some(allowance) = gate.max_regression {
        let change = change.map_or(String::new(), |change| format!(", {}", signed(change)));
        let against = reference.map_or(String::new(), |reference| format!(" against {}{change}", number(reference)));
        let interval = interval.map_or("-".into(), |[low, high]| format!("{} to {}", signed(low), signed(high)));
        let allowance = (allowance * 1e8).round() / 1e6;
        return [optional(value) + &against, format!("at most {allowance}% worse"), interval];
    }
    let bounds =
        [gate.at_least.map(|least| format!("at least {least}")), gate.at_most.map(|most| format!("at most {most}"))];
    // Rounding must not make a value look like its own bound.
    let hides = |value: f64| [gate.at_least, gate.at_most].contains(&number(value).parse().ok());
    [
        value.filter(|&value| hides(value)).map_or_else(|| optional(value), |value| value.to_string()),
        bounds.into_iter().flatten().collect::<Vec<_>>().join(", "),
        interval.map_or("-".into(), |[low, high]| format!("{} to {}", number(low), number(high))),
    ]
}

fn gates(summary: &Summary) -> ReportGrid {
    let row = |gate: &GateResult| {
        let Comparison { case, variant, metric, .. } = &gate.measured;
        let start = [name_of(gate.verdict), label(case, variant.as_deref()), metric.clone()];
        start.into_iter().chain(gate_cells(gate)).chain([gate.reason.clone()]).collect()
    };
    let columns = ["verdict", "case", "metric", ">value", "bound", ">95% interval", "reason"];
    ReportGrid::new("gates", &columns, summary.gates.iter().map(row))
}

fn search(summary: &Summary) -> ReportGrid {
    let rate = |rate: Option<f64>| rate.map_or("-".into(), |rate| rate.to_string());
    let rows = summary.search.iter().map(|found| {
        let (passing, failing) = (rate(found.highest_passing_rate), rate(found.lowest_failing_rate));
        vec![name_of(found.verdict), found.variant.clone().unwrap_or_default(), passing, failing, found.reason.clone()]
    });
    let columns = ["verdict", "variant", ">highest passing", ">lowest failing", "outcome"];
    ReportGrid::new("search, in requests a second", &columns, rows)
}

pub(super) fn errors(summary: &Summary) -> ReportGrid {
    let rows = summary.cases.iter().flat_map(|case| {
        case.errors
            .iter()
            .map(|group| vec![case.label(), name_of(group.kind), group.count.to_string(), group.message.clone()])
    });
    ReportGrid::new("errors", &["case", "kind", ">requests", "first message"], rows)
}
