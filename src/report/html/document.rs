//! Fills in the page's template.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    chart_data,
    shared::{PLOT_SCRIPT, STYLE, embeddable_json, escape_control_characters, fill_template},
};
use crate::{
    analysis::{Summary, Verdict},
    report::{
        answer::Answer,
        case_table::{CaseColumns, case_table},
        changes::comparison_table,
        configuration::measured_targets,
        detail::Detail,
        messages,
        order::SortedReport,
        properties::{RunProperty, present_properties, run_properties},
        report_table::ReportTable,
        server_tables::{ShownSettings, server_change_table, server_settings_table, server_table},
        tables::{detail_tables, error_table, gate_table, search_table},
        verdict::{explain_verdict, verdict_label},
    },
};

/// The page leaves out the charts of single cases as far as it must to stay under this size.
const MAX_PAGE_BYTES: usize = 1_900_000;
/// A table has at most this many rows.
const MAX_ROWS: usize = 250;
/// A table with more rows than this starts folded.
const MAX_UNFOLDED_ROWS: usize = 24;

const TEMPLATE: &str = include_str!("page.html");

/// The script after the plotting code. Its files share one scope, and each uses only the files before it.
const SCRIPT: &str = concat!(
    // The report's charts.
    include_str!("charts/series.js"),
    include_str!("charts/text.js"),
    include_str!("charts/dimensions.js"),
    include_str!("charts/latency_throughput.js"),
    include_str!("charts/pareto.js"),
    include_str!("charts/heat_map.js"),
    include_str!("charts/percentiles.js"),
    include_str!("charts/histograms.js"),
    include_str!("charts/context.js"),
    include_str!("charts/timeline.js"),
    include_str!("charts/server.js"),
    include_str!("charts/ramp.js"),
    include_str!("charts/time_series.js"),
    // The page around the charts.
    include_str!("controls.js"),
    include_str!("page.js"),
);

pub(in crate::report) fn render(report: &SortedReport) -> String {
    let mut context = text_of_page(&report.summary);
    escape_control_characters(&mut context);

    // The template escapes the values above as HTML, and inserts the style, the script and the data as they are.
    context["style"] = STYLE.into();
    context["script"] = format!("{PLOT_SCRIPT}{SCRIPT}").into();
    context["data"] = "".into();
    let bytes_for_data = MAX_PAGE_BYTES.saturating_sub(fill_template(TEMPLATE, &context).len());
    context["data"] = embeddable_json(&chart_data::build(report, bytes_for_data)).into();
    fill_template(TEMPLATE, &context)
}

fn text_of_page(summary: &Summary) -> Value {
    let answer = Answer::new(summary);
    let detail = Detail::suited_to(summary);

    // A search is meant to try loads that fail, so its gates explain nothing about the verdict.
    let has_deciding_gates =
        summary.search.is_empty() && summary.gates.iter().any(|gate| gate.verdict != Verdict::Pass);
    let gates = gate_table(&summary.gates);
    let cases = case_table(summary, CaseColumns::Figures);
    let mut first_tables = Vec::new();
    let mut last_tables = Vec::new();
    match (has_deciding_gates, detail) {
        (true, _) | (false, Detail::Full) => first_tables.push(TableSection::open(gates)),
        (false, Detail::Brief) => last_tables.push(TableSection::folded(gates)),
    }
    // The figures of a few cases, or their changes, are what a reader came for. Many cases read better as charts.
    let figures = [TableSection::open(cases), TableSection::open(comparison_table(summary))];
    if detail == Detail::Brief && summary.baseline.is_none() {
        last_tables.splice(0..0, figures);
    } else {
        first_tables.extend(figures);
    }
    last_tables.push(TableSection::folded(search_table(summary)));
    last_tables.extend(detail_tables(summary).into_iter().map(|table| TableSection::open(table).folded_if_long()));
    first_tables.push(match detail {
        Detail::Full => TableSection::open(server_table(summary)),
        Detail::Brief => TableSection::folded(server_table(summary)),
    });
    first_tables.push(TableSection::open(server_change_table(summary)).folded_if_long());
    first_tables.push(TableSection::folded(server_settings_table(summary, ShownSettings::All)));

    json!({
        "name": summary.name,
        "verdict": verdict_label(summary),
        "headline": answer.headline,
        "explanation": explain_verdict(summary),
        "subtitle": subtitle(summary),
        "problems": answer.problems,
        "capacity": TableSection::open(answer.table),
        "best_choices": answer.best_choices,
        "findings": messages::findings(summary, detail),
        "warnings": messages::warnings_beside_answer(summary),
        "first_tables": first_tables,
        "last_tables": last_tables,
        "errors": error_table(summary).limited_to(MAX_ROWS),
        "properties": detailed_properties(summary),
        "command": rerun_command(summary),
    })
}

/// A table under its heading.
#[derive(Serialize)]
struct TableSection {
    heading: String,
    table: ReportTable,
    /// Whether only the heading is shown until the reader presses it.
    is_folded: bool,
}

impl TableSection {
    fn open(table: ReportTable) -> Self {
        Self { heading: table.heading(), table: table.limited_to(MAX_ROWS), is_folded: false }
    }

    fn folded(table: ReportTable) -> Self {
        Self { is_folded: true, ..Self::open(table) }
    }

    fn folded_if_long(self) -> Self {
        Self { is_folded: self.table.rows.len() > MAX_UNFOLDED_ROWS, ..self }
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
    // Variants and points may change both, and the summary's own target is only the first of theirs.
    let targets = measured_targets(summary);
    let model = model.filter(|_| targets.iter().all(|other| other.target.model == target.model));
    let location = location.filter(|_| targets.iter().all(|other| other.target.url == target.url));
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
