//! Renders `history.html`, one self-contained page with the styles and the plotting code of a run's report.

use serde_json::{Value, json};

use super::wording::{Event, HistoryView, counted, list_names, size_of, start_of, verdict_of};
use crate::{
    analysis::history::{HistorySummary, MetricSeries},
    report::{
        html::{PLOT_SCRIPT, STYLE, embeddable_json, escape_control_characters, fill_template},
        report_table::ReportTable,
        text_table::Alignment::Left,
    },
};

/// The script after the plotting code.
const SCRIPT: &str =
    concat!(include_str!("../html/charts/text.js"), include_str!("../html/controls.js"), include_str!("page.js"));

/// Where a run lies, as seen from the page.
pub(crate) struct RunPlace {
    /// Its folder, relative to the page's.
    pub label: String,
    /// The relative URL of its report, if it has one.
    pub link: Option<String>,
}

/// Returns the page. `places` has an item for each of the summary's runs.
pub(crate) fn render_history_page(summary: &HistorySummary, places: &[RunPlace]) -> String {
    let runs = Vec::from_iter((0..places.len()).map(|index| describe_run(summary, index, &places[index])));
    let passed_over = summary.passed_over.iter().map(|entry| [entry.folder.clone(), entry.reason.clone()]);
    let titles = Vec::from_iter(HistoryView::all(summary).map(HistoryView::title));
    let mut context = json!({
        "title": if titles.is_empty() { "History".into() } else { format!("History of {}", list_names(&titles)) },
        "subtitle": subtitle(summary),
        "histories": Vec::from_iter(HistoryView::all(summary).map(|history| describe_history(history, places))),
        "runs": runs,
        "passed_over": ReportTable::new("", [("folder", Left), ("reason", Left)], passed_over),
    });
    escape_control_characters(&mut context);
    let series = summary.series.iter().map(|series| chart_data(summary, series));
    let mut data = json!({"runs": context["runs"], "series": Vec::from_iter(series)});
    escape_control_characters(&mut data["series"]);

    context["style"] = format!("{STYLE}{}", include_str!("style.css")).into();
    context["script"] = format!("{PLOT_SCRIPT}{SCRIPT}").into();
    context["data"] = embeddable_json(&data).into();
    fill_template(include_str!("page.html"), &context)
}

fn subtitle(summary: &HistorySummary) -> String {
    let mut parts = vec![counted(summary.runs.len(), "run")];
    if summary.set_apart_count() > 0 {
        parts.push(format!("{} set apart", summary.set_apart_count()));
    }
    if !summary.passed_over.is_empty() {
        parts.push(format!("{} passed over", counted(summary.passed_over.len(), "folder")));
    }
    parts.join(" · ")
}

fn describe_run(summary: &HistorySummary, index: usize, place: &RunPlace) -> Value {
    let run = &summary.runs[index];
    json!({
        "number": index + 1,
        "label": place.label,
        "link": place.link,
        "start": start_of(run),
        "verdict": verdict_of(run),
        "tags": run.tags,
        "history": run.history.map(|index| HistoryView { summary, index }.title()),
        "set_apart": run.set_apart,
    })
}

fn describe_history(history: HistoryView, places: &[RunPlace]) -> Value {
    let describe_event = |event: Event| {
        let table = event.table();
        let runs = [event.first().previous_run, event.first().run];
        json!({"heading": table.heading(), "table": table, "labels": event.run_labels(), "runs": runs})
    };
    let omissions = history.omissions().into_iter().map(|omission| {
        let runs = Vec::from_iter(omission.runs.iter().map(|&run| places[run].label.clone()));
        [list_names(&runs), list_names(&omission.cases), list_names(&omission.metrics), omission.reason.into()]
    });
    json!({
        "title": history.title(),
        "extent": history.extent(),
        "difference": history.difference(),
        "answer": history.answer(),
        "events": Vec::from_iter(history.events().map(describe_event)),
        "left_out": ReportTable::new("", [("runs", Left), ("cases", Left), ("metrics", Left), ("reason", Left)], omissions),
    })
}

/// Returns a series in the form that `page.js` draws. Each value is a short array, since there may be very many.
fn chart_data(summary: &HistorySummary, series: &MetricSeries) -> Value {
    let rounded = |value: f64| format!("{value:.5e}").parse::<f64>().ok();
    let values = series.values.iter().map(|value| {
        json!([value.run, rounded(value.value), rounded(value.level), value.interval.map(|ends| ends.map(rounded))])
    });
    let changes = summary.changes.iter().filter(|change| change.subject == series.subject).map(|change| {
        json!({"kind": change.kind, "from": change.previous_run, "to": change.run, "size": size_of(change), "effect": change.effect})
    });
    json!({
        "history": series.subject.history,
        "case": series.subject.case_key().to_string(),
        "metric": series.subject.metric,
        "values": Vec::from_iter(values),
        "changes": Vec::from_iter(changes),
        "left_out": series.left_out.len(),
    })
}
