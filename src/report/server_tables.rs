//! Builds the tables of what the server published about itself. Their text is not yet escaped.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    configuration::{Configuration, join_labels, measured_targets},
    numbers::{format_number, format_percent},
    report_table::ReportTable,
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{CaseSummary, GaugeFigures, Summary},
    case_key::Point,
    text::excerpt,
};

/// The longest excerpt of a setting's value, in characters.
const MAX_VALUE_LENGTH: usize = 120;

/// Which of the server's settings a table has. A server may state hundreds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ShownSettings {
    /// Its version, and the settings that differ between configurations.
    Distinguishing,
    /// Those, and then the rest.
    All,
}

/// Returns a table with a row for each case in which the server published any figure.
pub(super) fn server_table(summary: &Summary) -> ReportTable {
    let columns = [
        ("case", Left),
        ("queued", Right),
        ("max", Right),
        ("running", Right),
        ("max", Right),
        ("KV cache", Right),
        ("max", Right),
        ("prefix hits", Right),
        ("preemptions", Right),
        ("drafts accepted", Right),
        ("energy (J)", Right),
    ];
    // A figure that the server does not publish has an empty cell, so that its column is left out.
    let cell = |value: Option<f64>, format: fn(f64) -> String| value.map(format).unwrap_or_default();
    let mean = |gauge: Option<GaugeFigures>| gauge.map(|gauge| gauge.mean);
    let max = |gauge: Option<GaugeFigures>| gauge.map(|gauge| gauge.max);
    let format_count: fn(f64) -> String = |count| format!("{count:.0}");
    let row = |case: &CaseSummary| {
        let server = case.server.as_ref()?;
        Some([
            case.key().to_string(),
            cell(mean(server.queue_depth), format_number),
            cell(max(server.queue_depth), format_count),
            cell(mean(server.running), format_number),
            cell(max(server.running), format_count),
            cell(mean(server.kv_cache_usage), format_percent),
            cell(max(server.kv_cache_usage), format_percent),
            cell(server.prefix_hit_ratio, format_percent),
            cell(server.preemptions, format_count),
            cell(server.speculative_acceptance, format_percent),
            cell(server.energy_j, format_number),
        ])
    };
    let title = "the server's own figures, with the mean and the highest sample of each gauge";
    ReportTable::new(title, columns, summary.cases.iter().filter_map(row))
}

/// Returns a table with a row for each value of each setting that the servers state.
pub(super) fn server_settings_table(summary: &Summary, shown: ShownSettings) -> ReportTable {
    let targets = measured_targets(summary);
    let mut labels_by_value_by_name: BTreeMap<&String, BTreeMap<String, Vec<String>>> = BTreeMap::new();
    for measured in &targets {
        for (name, value) in measured.target.server_info.iter().flatten() {
            let labels = labels_by_value_by_name.entry(name).or_default().entry(Point::value_text(value)).or_default();
            labels.push(measured.label.clone());
        }
    }

    let mut rows = Vec::new();
    let mut other_rows = Vec::new();
    for (name, labels_by_value) in labels_by_value_by_name {
        let is_version = name.ends_with("version") || name == "build_info";
        for (value, labels) in labels_by_value {
            let is_shared = labels.len() == targets.len();
            let owners = if is_shared { String::new() } else { join_labels(&labels) };
            let row = [name.into(), excerpt(&value, MAX_VALUE_LENGTH), owners];
            if is_version || !is_shared { rows.push(row) } else { other_rows.push(row) }
        }
    }
    if shown == ShownSettings::All {
        rows.append(&mut other_rows);
    }
    let columns = [("setting", Left), ("value", Left), ("only in", Left)];
    let mut table = ReportTable::new("the server's configuration", columns, rows);
    if !other_rows.is_empty() {
        table.notes.push(format!("report.html and summary.json have {} more.", other_rows.len()));
    }
    table
}

/// Returns a table with a row for each of the server's settings that differs from the baseline's.
pub(super) fn server_change_table(summary: &Summary) -> ReportTable {
    let columns = [("configuration", Left), ("setting", Left), ("baseline", Left), ("this run", Left)];
    let rows = summary.server_changes.iter().map(|change| {
        let label = Configuration::new(&change.variant, &change.point).label().unwrap_or_default();
        let text = |value: &Value| if value.is_null() { "not stated".into() } else { shown_value(value) };
        [label, change.key.clone(), text(&change.baseline), text(&change.value)]
    });
    ReportTable::new("changes in the server's configuration", columns, rows)
}

fn shown_value(value: &Value) -> String {
    excerpt(&Point::value_text(value), MAX_VALUE_LENGTH)
}
