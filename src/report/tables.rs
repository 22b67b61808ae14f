//! Builds the tables that the terminal, Markdown and HTML reports share. Their text is not yet escaped.

use super::{
    breakdown_tables::breakdown_table,
    changes::interval_heading,
    configuration::Configuration,
    numbers::{NOT_MEASURED, format_change, format_interval, format_number, format_optional},
    report_table::{ReportTable, VERDICT_HEADING},
    session_tables::{cache_table, session_table, turn_table},
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{Comparison, GateResult, SearchResult, Summary},
    metric::Dimension,
    spec::SearchBy,
    text::serialized_name,
};

/// Returns the tables of sessions, of the prefix cache and of each breakdown. Any of them may have no rows.
pub(super) fn detail_tables(summary: &Summary) -> Vec<ReportTable> {
    let mut tables = vec![session_table(summary), cache_table(summary)];
    tables.extend(Dimension::ALL.iter().map(|&dimension| match dimension {
        Dimension::Turn => turn_table(summary),
        _ => breakdown_table(summary, dimension),
    }));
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

/// Returns a table with the result of each configuration's search.
pub(super) fn search_table(summary: &Summary) -> ReportTable {
    let columns = [
        (VERDICT_HEADING, Left),
        ("configuration", Left),
        ("highest passing", Right),
        ("lowest failing", Right),
        ("outcome", Left),
    ];
    let format_rate = |rate: Option<f64>| rate.map_or(NOT_MEASURED.into(), |rate| rate.to_string());
    let row = |search: &SearchResult| {
        [
            serialized_name(search.verdict),
            Configuration::new(&search.variant, &search.point).label().unwrap_or_default(),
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
pub(super) fn gate_table<'a>(gates: impl IntoIterator<Item = &'a GateResult>) -> ReportTable {
    let gates = Vec::from_iter(gates);
    let columns = [
        (VERDICT_HEADING, Left),
        ("case", Left),
        ("where", Left),
        ("metric", Left),
        ("value", Right),
        ("bound", Left),
        (interval_heading(gates.iter().map(|gate| &gate.measured)), Right),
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
    ReportTable::new("gates", columns, gates.into_iter().map(row))
}

/// The numbers of one gate as text, for the table of gates and for the JUnit report.
pub(super) struct GateCells {
    /// The measured value. A regression gate adds its reference and the change.
    pub value: String,
    /// What the gate requires, such as `at most 50`.
    pub bound: String,
    /// The interval: of the change for a regression gate, and of the value for any other gate.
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
