//! `report.html`: one page, with its tables as markup and its charts drawn from embedded data.

use minijinja::{Environment, Value as Context};
use serde_json::{Map, Value, json};

use super::{Report, bins::Bins, grids};
use crate::{
    analysis::{CaseSummary, Curves, Summary},
    metric::Series,
    text::printable,
};

const SCRIPT: &str = concat!(
    include_str!("plot.js"),
    include_str!("series.js"),
    include_str!("tradeoff.js"),
    include_str!("distributions.js"),
    include_str!("course.js"),
    include_str!("page.js")
);
const BINS: usize = 32;

pub(super) fn render(report: &Report) -> String {
    let summary = &report.summary;
    let (target, environment) = (&summary.target, &summary.environment);
    let place = target.url.as_deref().or(target.device.as_deref());
    let subtitle: Vec<&str> =
        [target.model.as_deref(), place, Some(&environment.started_at)].into_iter().flatten().collect();
    let mut context = json!({
        "name": summary.name,
        "verdict": grids::verdict(summary),
        "headline": grids::headline(summary),
        "subtitle": subtitle.join(" · "),
        "warnings": summary.all_warnings(),
        "tables": grids::all(summary),
        "errors": grids::errors(summary),
        "facts": facts(summary),
        "command": command(summary),
    });
    spell_out_controls(&mut context);
    context["style"] = include_str!("style.css").into();
    context["script"] = SCRIPT.into();
    // Without a `<`, nothing can end the script element that holds it.
    context["data"] = data(report).to_string().replace('<', "\\u003c").into();
    Environment::new()
        .render_named_str("page.html", include_str!("page.html"), Context::from(minijinja::value::Serde(&context)))
        .expect("the template is valid")
}

fn spell_out_controls(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(items) => items.iter_mut().for_each(spell_out_controls),
        Value::Object(entries) => entries.values_mut().for_each(spell_out_controls),
        _ => {}
    }
}

fn facts(summary: &Summary) -> Vec<(String, String)> {
    let (population, machine) = (&summary.population, &summary.environment);
    let digest = |digest: &Option<String>| digest.as_ref().map(|digest| format!("sha256 {digest}"));
    let cpu = machine.cpu.as_deref().unwrap_or(&machine.arch);
    let more = [
        (
            "tokenizer",
            Some(format!("{} {}", population.tokenizer, digest(&population.tokenizer_sha256).unwrap_or_default())),
        ),
        ("source", digest(&population.source_sha256)),
        ("images", digest(&population.images_sha256)),
        ("client", Some(format!("inferlab {} on {}, {} cores of {cpu}", machine.inferlab, machine.os, machine.cores))),
    ];
    let more = more.into_iter().filter_map(|(label, text)| Some((label.into(), text?)));
    grids::facts(summary).into_iter().chain(more).collect()
}

/// In the results folder.
fn command(summary: &Summary) -> String {
    let shard = summary.shard.as_ref().map(|shard| {
        let index = shard.index.map_or("I".into(), |index| index.to_string());
        format!(" --shard {index}/{} --start-at TIME --shard-gap {}s", shard.count, shard.gap_s)
    });
    let baseline = summary.baseline.as_ref().map(|folder| format!(" --baseline '{}'", folder.replace('\'', r"'\''")));
    format!("inferlab run spec.yaml{}", shard.or(baseline).unwrap_or_default())
}

fn data(report: &Report) -> Value {
    let outline = |case: &CaseSummary, curves: &Curves| {
        let (open, repeats) = (case.load.pace.is_open(), case.load.repeats);
        json!({"name": case.name, "variant": case.variant, "open": open, "repeats": repeats, "metrics": case.pooled.metrics, "curves": curves})
    };
    let whole = |(index, case): (usize, &CaseSummary)| {
        let (mut data, activity) = (outline(case, &report.accounts[index].curves()), json!(report.activities[index]));
        data["histograms"] = histograms(report, index).into();
        (data["timeline"], data["throughput"]) = (activity["timeline"].clone(), activity["throughput"].clone());
        data
    };
    // Curves of other work would mislead.
    let baseline = report.baseline.as_ref().filter(|old| old.obstacle(&report.summary).is_none()).map(|old| {
        let cases = old.summary.cases.iter().zip(&old.curves).map(|(case, curves)| outline(case, curves));
        json!({"name": printable(&old.summary.name), "cases": cases.collect::<Value>()})
    });
    let cases: Value = report.summary.cases.iter().enumerate().map(whole).collect();
    json!({"slo": report.summary.slo, "cases": cases, "baseline": baseline})
}

/// The variants of a case share their edges.
fn histograms(report: &Report, index: usize) -> Map<String, Value> {
    let cases = &report.summary.cases;
    let alike = || cases.iter().zip(&report.accounts).filter(|(case, _)| case.name == cases[index].name);
    let mut histograms = Map::new();
    for (series, samples) in report.accounts[index].pooled.all_samples() {
        let all = alike().filter_map(|(_, account)| account.pooled.samples(series));
        let range =
            all.fold((samples.min, samples.max), |(low, high), other| (low.min(other.min), high.max(other.max)));
        let bins = match series {
            Series::InputTokens | Series::OutputTokens => Bins::of_counts(&samples, range, BINS),
            _ if series.is_latency() => Bins::of_times(&samples, range, BINS),
            _ => continue,
        };
        histograms.insert(series.name().into(), json!(bins));
    }
    histograms
}
