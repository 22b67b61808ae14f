//! Renders `report.html`, one self-contained page.
//!
//! The template `page.html` holds the verdict and the tables as markup. The scripts in this folder draw the charts in
//! the browser, from JSON that `chart_data` embeds in the page.

mod chart_data;

use minijinja::{Environment, value::Serde};
use serde_json::{Value, json};

use super::{
    data::Report,
    properties::{RunProperty, present_properties, run_properties},
    tables::{error_table, result_tables},
    verdict::{headline, verdict_label},
};
use crate::{analysis::Summary, text::escape_for_terminal};

/// The page's only script. Its files share one scope, and each uses only the files before it.
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    // The plotting code, which knows nothing of benchmarks.
    include_str!("plot/util.js"),
    include_str!("plot/scales.js"),
    include_str!("plot/marks.js"),
    include_str!("plot/tooltip.js"),
    include_str!("plot/axes.js"),
    include_str!("plot/figure.js"),
    // The report's charts.
    include_str!("charts/series.js"),
    include_str!("charts/text.js"),
    include_str!("charts/latency_throughput.js"),
    include_str!("charts/percentiles.js"),
    include_str!("charts/histograms.js"),
    include_str!("charts/context.js"),
    include_str!("charts/timeline.js"),
    include_str!("charts/time_series.js"),
    // The page around the charts.
    include_str!("controls.js"),
    include_str!("page.js"),
);

pub(super) fn render(report: &Report) -> String {
    let summary = &report.summary;
    let mut context = json!({
        "name": summary.name,
        "verdict": verdict_label(summary),
        "headline": headline(summary),
        "subtitle": subtitle(summary),
        "warnings": summary.all_warnings(),
        "tables": result_tables(summary),
        "errors": error_table(summary),
        "properties": detailed_properties(summary),
        "command": rerun_command(summary),
    });
    escape_control_characters(&mut context);

    // The template escapes the values above as HTML, and inserts the three below as they are.
    context["style"] = include_str!("style.css").into();
    context["script"] = SCRIPT.into();
    // JSON without a `<` cannot close the script element that holds it.
    context["data"] = chart_data::build(report).to_string().replace('<', "\\u003c").into();

    Environment::new()
        .render_named_str("page.html", include_str!("page.html"), minijinja::Value::from(Serde(&context)))
        .expect("the template is valid")
}

/// Replaces the control characters in every string of a JSON value with visible escapes.
fn escape_control_characters(value: &mut Value) {
    match value {
        Value::String(text) => *text = escape_for_terminal(text),
        Value::Array(items) => items.iter_mut().for_each(escape_control_characters),
        Value::Object(entries) => entries.values_mut().for_each(escape_control_characters),
        _ => {}
    }
}

/// Returns the model, the server or device that ran it, and the time at which the run started.
fn subtitle(summary: &Summary) -> String {
    let target = &summary.target;
    let model = match target.mix.len() {
        0 | 1 => target.model.clone(),
        count => Some(format!("a mix of {count} models")),
    };
    let location = match target.replicas.len() {
        0 => target.url.clone().or_else(|| target.device.clone()),
        count => Some(format!("{count} replicas")),
    };
    let parts = [model, location, Some(summary.environment.started_at.clone())];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// Returns the properties that every report shows, and then the digests of the inputs and the client machine.
fn detailed_properties(summary: &Summary) -> Vec<RunProperty> {
    let format_digest = |digest: &Option<String>| digest.as_ref().map(|digest| format!("sha256 {digest}"));
    let population = &summary.population;
    let tokenizer_digest = format_digest(&population.tokenizer_sha256).unwrap_or_default();
    let client = &summary.environment;
    let cpu = client.cpu.as_deref().unwrap_or(&client.arch);

    let mut properties = run_properties(summary);
    properties.extend(present_properties([
        ("tokenizer", Some(format!("{} {tokenizer_digest}", population.tokenizer))),
        ("source", format_digest(&population.source_sha256)),
        ("images", format_digest(&population.images_sha256)),
        ("client", Some(format!("inferlab {} on {}, {} cores of {cpu}", client.inferlab, client.os, client.cores))),
    ]));
    properties
}

/// Returns the shell command that repeats the run when it is typed in the results folder.
fn rerun_command(summary: &Summary) -> String {
    let mut command = String::from("inferlab run spec.yaml");
    if let Some(shard) = &summary.shard {
        let index = shard.index.map_or("I".into(), |index| index.to_string());
        command += &format!(" --shard {index}/{} --start-at TIME --shard-gap {}s", shard.count, shard.gap_s);
    } else if let Some(folder) = &summary.baseline {
        let escaped_folder = folder.replace('\'', r"'\''");
        command += &format!(" --baseline '{escaped_folder}'");
    }
    command
}
