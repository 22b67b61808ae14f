//! Writes the dry run's description of a workload for a terminal.

use std::fmt;

use super::{
    arrival_rate::ArrivalRate,
    workload_shape::{ClassShape, Spread, WorkloadShape},
};
use crate::report::{
    Alignment::{Left, Right},
    TextTable, format_number, format_percent, text_bar,
};

/// Formats a whole number without decimals, and any other to three significant digits.
fn format_value(value: f64) -> String {
    if value.fract() == 0.0 { format!("{value:.0}") } else { format_number(value) }
}

impl WorkloadShape {
    fn spread_table(&self) -> TextTable {
        let mut table = TextTable::with_columns([Left, Right, Right, Right, Right, Right, Right]);
        table.push_row(["", "mean", "min", "p50", "p90", "p99", "max"]);
        let rows = [
            ("input tokens", self.all.input_tokens),
            ("output tokens", self.all.output_tokens),
            ("turns a session", self.all.turns),
            ("think time, ms", self.all.think_time_ms),
        ];
        for (label, spread) in rows {
            if let Some(Spread { mean, min, p50, p90, p99, max }) = spread {
                table.push_row([label.into()].into_iter().chain([mean, min, p50, p90, p99, max].map(format_value)));
            }
        }
        table
    }

    fn class_table(&self) -> TextTable {
        let mut table = TextTable::with_columns([Left, Right, Right, Right, Right, Right]);
        let sessions_heading = if self.all.sessions > 0 { "sessions" } else { "" };
        table.push_row(["class", "share", "requests", "median input", "median output", sessions_heading]);
        let median = |spread: Option<Spread>| spread.map_or("-".into(), |spread| format_value(spread.p50));
        for ClassShape { name, share, traffic } in &self.classes {
            table.push_row([
                name.clone().unwrap_or_else(|| "(none)".into()),
                format_percent(*share),
                traffic.requests.to_string(),
                median(traffic.input_tokens),
                median(traffic.output_tokens),
                if traffic.sessions > 0 { traffic.sessions.to_string() } else { String::new() },
            ]);
        }
        table
    }
}

impl fmt::Display for WorkloadShape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "measured in the first repeat: {} requests", self.all.requests)?;
        if self.all.sessions > 0 {
            write!(out, ", with {} sessions", self.all.sessions)?;
        }
        write!(out, "\n{}", self.spread_table())?;
        if self.assumes_full_replies {
            writeln!(out, "  A turn's input includes its history, with each earlier reply at its full length.")?;
        }
        if !self.classes.is_empty() {
            write!(out, "\n{}", self.class_table())?;
        }
        Ok(())
    }
}

impl fmt::Display for ArrivalRate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let span_s = format_value(self.span_s);
        writeln!(out, "{} in {span_s} s, and {} in the busiest second", self.count, self.busiest_second)?;
        if self.intervals.len() == 1 {
            return Ok(());
        }
        let highest_rate = self.intervals.iter().map(|interval| interval.per_s).fold(0.0, f64::max);
        let mut table = TextTable::with_columns([Right, Right, Left]);
        table.push_row(["from, s", "a second", ""]);
        for interval in &self.intervals {
            let bar = text_bar(interval.per_s / highest_rate);
            table.push_row([interval.start_s.to_string(), format_number(interval.per_s), bar]);
        }
        write!(out, "{table}")
    }
}
