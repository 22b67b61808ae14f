//! Builds the tables that the terminal, Markdown and HTML reports share. Their text is not yet escaped.

use super::{
    breakdown_tables::breakdown_table,
    numbers::{
        NOT_MEASURED, format_change, format_interval, format_median, format_number, format_optional, format_percent,
    },
    optional_cells::{abandoned_cell, rate_limited_cell},
    report_table::{ReportTable, VERDICT_HEADING},
    session_tables::{cache_table, session_table, turn_table},
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{CaseSummary, Comparison, GateResult, SearchResult, Summary},
    metric::Dimension,
    spec::SearchBy,
    text::serialized_name,
};

/// Returns the tables of results that have rows: first those that decide the verdict, then those of metrics.
pub(super) fn result_tables(summary: &Summary) -> Vec<ReportTable> {
    let mut tables = vec![search_table(summary), gate_table(summary), overview_table(summary)];
    tables.extend([session_table(summary), cache_table(summary)]);
    tables.extend(Dimension::ALL.iter().map(|&dimension| match dimension {
        Dimension::Turn => turn_table(summary),
        _ => breakdown_table(summary, dimension),
    }));
    tables.push(comparison_table(summary));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

/// Returns a table with a row for each kind of failure in each case. It has no rows if no request failed.
pub(super) fn error_table(summary: &Summary) -> ReportTable {
    let columns = [("case", Left), ("kind", Left), ("requests", Right), ("first message", Left)];
    let mut rows = Vec::new();
    for case in &summary.cases {
        for group in &case.errors {
            rows.push([
                case.key().to_string(),
                serialized_name(group.kind),
                group.count.to_string(),
                group.message.clone(),
            ]);
        }
    }
    ReportTable::new("errors", columns, rows)
}

/// Returns a table with the result of each variant's rate search.
fn search_table(summary: &Summary) -> ReportTable {
    let columns = [
        (VERDICT_HEADING, Left),
        ("variant", Left),
        ("highest passing", Right),
        ("lowest failing", Right),
        ("outcome", Left),
    ];
    let format_rate = |rate: Option<f64>| rate.map_or(NOT_MEASURED.into(), |rate| rate.to_string());
    let row = |search: &SearchResult| {
        [
            serialized_name(search.verdict),
            search.variant.clone().unwrap_or_default(),
            format_rate(search.highest_passing),
            format_rate(search.lowest_failing),
            search.reason.clone(),
        ]
    };
    let title = match summary.search.first().map(|search| search.by) {
        Some(SearchBy::Rate) | None => format!("search, in {} a second", summary.load_unit()),
        Some(by) => format!("search by {}", serialized_name(by)),
    };
    ReportTable::new(&title, columns, summary.search.iter().map(row))
}

/// Returns a table with a row for each gate on each case.
fn gate_table(summary: &Summary) -> ReportTable {
    let columns = [
        (VERDICT_HEADING, Left),
        ("case", Left),
        ("where", Left),
        ("metric", Left),
        ("value", Right),
        ("bound", Left),
        ("95% interval", Right),
        ("reason", Left),
    ];
    let row = |gate: &GateResult| {
        let metric = &gate.measured.metric;
        let GateCells { value, bound, interval } = GateCells::new(gate);
        [
            serialized_name(gate.verdict),
            gate.measured.case_key().to_string(),
            gate.selector.as_ref().map(ToString::to_string).unwrap_or_default(),
            metric.clone(),
            value,
            bound,
            interval,
            gate.reason.clone(),
        ]
    };
    ReportTable::new("gates", columns, summary.gates.iter().map(row))
}

/// Returns a table with the main metrics of each case.
fn overview_table(summary: &Summary) -> ReportTable {
    let columns = [
        ("case", Left),
        ("requests/s", Right),
        ("inputs/s", Right),
        ("output tok/s", Right),
        ("total tok/s", Right),
        ("TTFT", Right),
        ("TPOT", Right),
        ("ITL", Right),
        ("latency", Right),
        ("failed", Right),
        ("rate limited", Right),
        ("abandoned", Right),
        ("good", Right),
        ("goodput/s", Right),
        ("output match", Right),
    ];
    let row = |case: &CaseSummary| {
        let metrics = &case.pooled.metrics;
        // Embeddings and rerank have no columns for the figures of generated text.
        let of_text = |cell: String| if metrics.inputs_per_s.is_some() { String::new() } else { cell };
        [
            case.key().to_string(),
            format_optional(metrics.requests_per_s),
            metrics.inputs_per_s.map(format_number).unwrap_or_default(),
            of_text(format_optional(metrics.output_tokens_per_s)),
            format_optional(metrics.total_tokens_per_s),
            of_text(format_median(metrics.ttft_ms)),
            of_text(format_median(metrics.tpot_ms)),
            of_text(format_median(metrics.itl_ms)),
            format_median(metrics.latency_ms),
            case.pooled.requests.failed.to_string(),
            rate_limited_cell(summary, metrics),
            abandoned_cell(summary, case.pooled.requests),
            // These cells are empty instead of a dash, so that a run without an SLO or a reference has no such column.
            metrics.good_ratio.map(format_percent).unwrap_or_default(),
            metrics.goodput_per_s.map(format_number).unwrap_or_default(),
            metrics.output_match.map(format_percent).unwrap_or_default(),
        ]
    };
    ReportTable::new("throughput, and median times in ms", columns, summary.cases.iter().map(row))
}

/// Returns a table that compares each case with its reference: the baseline if there is one, else the first variant.
fn comparison_table(summary: &Summary) -> ReportTable {
    let columns = [
        ("case", Left),
        ("metric", Left),
        ("reference", Right),
        ("value", Right),
        ("change", Right),
        ("95% interval", Right),
    ];
    let row = |comparison: &Comparison| {
        [
            comparison.case_key().to_string(),
            comparison.metric.clone(),
            format_optional(comparison.reference),
            format_optional(comparison.value),
            comparison.change.map_or(NOT_MEASURED.into(), format_change),
            comparison.interval.map(|interval| format_interval(interval, format_change)).unwrap_or_default(),
        ]
    };
    let first_variant = summary.variants.first().and_then(|variant| variant.name.as_deref());
    let reference = match first_variant {
        Some(name) if summary.baseline.is_none() => name,
        _ => "the baseline",
    };
    ReportTable::new(&format!("changes against {reference}"), columns, summary.comparisons.iter().map(row))
}

/// The numbers of one gate as text, for the table of gates and for the JUnit report.
pub(super) struct GateCells {
    /// The measured value. A regression gate adds its reference and the change.
    pub value: String,
    /// What the gate requires, such as `at most 50`.
    pub bound: String,
    /// The 95% interval: of the change for a regression gate, and of the value for any other gate.
    pub interval: String,
}

impl GateCells {
    pub fn new(gate: &GateResult) -> Self {
        match gate.max_regression {
            Some(max_regression) => Self::of_regression_gate(&gate.measured, max_regression),
            None => Self::of_threshold_gate(gate),
        }
    }

    fn of_regression_gate(measured: &Comparison, max_regression: f64) -> Self {
        let mut value = format_optional(measured.value);
        if let Some(reference) = measured.reference {
            value += &format!(" against {}", format_number(reference));
            if let Some(change) = measured.change {
                value += &format!(", {}", format_change(change));
            }
        }
        // Rounding to six decimals hides floating-point error, which would show 7% as 7.000000000000001%.
        let max_percent = (max_regression * 1e8).round() / 1e6;
        Self {
            value,
            bound: format!("at most {max_percent}% worse"),
            interval: measured.interval.map_or(NOT_MEASURED.into(), |ends| format_interval(ends, format_change)),
        }
    }

    fn of_threshold_gate(gate: &GateResult) -> Self {
        // A value that would look equal to its bound once it is rounded is shown with all its digits.
        let rounds_to_bound = |value: f64| [gate.at_least, gate.at_most].contains(&format_number(value).parse().ok());
        let value = match gate.measured.value {
            Some(value) if rounds_to_bound(value) => value.to_string(),
            value => format_optional(value),
        };

        let mut bounds = Vec::new();
        if let Some(min) = gate.at_least {
            bounds.push(format!("at least {min}"));
        }
        if let Some(max) = gate.at_most {
            bounds.push(format!("at most {max}"));
        }
        Self {
            value,
            bound: bounds.join(", "),
            interval: gate.measured.interval.map_or(NOT_MEASURED.into(), |ends| format_interval(ends, format_number)),
        }
    }
}
