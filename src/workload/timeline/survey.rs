//! Reads a file's times ahead of its rows, so that the rows can then be streamed as they are played.

use std::{ops::Range, time::Duration};

use super::{
    pauses::{CappedPauses, PauseFinder},
    start_order::RowSorter,
};
use crate::{
    error::{Error, Result},
    spec::{HumanDuration, TraceSettings},
    workload::read::{Row, RowVisitor},
};

/// A file whose rows can be read several times.
pub(in crate::workload) trait TimedRows {
    /// Reads the file from its start, and passes each row to `visit` with its recorded time.
    fn for_each_recorded_row(&self, visit: &mut RowVisitor) -> Result<()>;

    /// Whether a row may be sent, as far as that shows without counting its tokens. Only such a row ends a pause.
    fn may_send(&self, row: &Row) -> bool;
}

/// What is to be changed about the times of a file's rows.
#[derive(Clone, Copy)]
pub(in crate::workload) struct TimeChanges<'a> {
    /// The settings whose `from` and `to` are cut out.
    pub window: Option<&'a TraceSettings>,
    /// Whether the rows are put in the order of their times.
    pub sorts: bool,
    pub max_gap: Option<HumanDuration>,
}

impl<'a> TimeChanges<'a> {
    pub fn of_trace(trace: Option<&'a TraceSettings>) -> Self {
        let window = trace.filter(|trace| trace.has_window());
        Self { window, sorts: false, max_gap: trace.and_then(|trace| trace.max_gap) }
    }
}

/// What must be known of a whole file to play it. The default plays every row as it is. Times are in microseconds.
#[derive(Default)]
pub(in crate::workload) struct Timeline {
    window: Option<Window>,
    /// The most by which a row's time is before that of a row above it. It is set if the rows must be sorted.
    max_lateness: Option<i64>,
    pauses: Option<CappedPauses>,
}

/// The part of a trace that is played.
struct Window {
    times: Range<i64>,
    error_if_empty: Error,
}

/// The extent of a file's times.
struct Span {
    earliest: i64,
    latest: i64,
    max_lateness: i64,
}

impl Timeline {
    /// Reads the file as often as the `changes` need, which may be never.
    pub fn survey(rows: &impl TimedRows, file_name: &str, changes: TimeChanges) -> Result<Self> {
        let mut timeline = Self::default();
        if changes.window.is_some() || changes.sorts {
            let Some(span) = find_span(rows)? else { return Ok(timeline) };
            timeline.max_lateness = changes.sorts.then_some(span.max_lateness);
            timeline.window = changes.window.map(|trace| Window::new(trace, &span, file_name));
        }

        if let Some(max_gap) = changes.max_gap {
            let mut finder = PauseFinder::new(to_microseconds(max_gap));
            timeline.for_each_row_in_window(rows, &mut |row| {
                if let Some(time) = time_of(&row).filter(|_| rows.may_send(&row)) {
                    finder.add(time);
                }
                Ok(())
            })?;
            timeline.pauses = Some(finder.finish());
        }
        Ok(timeline)
    }

    /// Passes each row of the window to `visit`, with the time at which it is played.
    pub fn for_each_row(&self, rows: &impl TimedRows, visit: &mut RowVisitor) -> Result<()> {
        let mut cap_and_visit = |mut row: Row| {
            if let Some((pauses, time)) = self.pauses.as_ref().zip(time_of(&row)) {
                row.timestamp = Some(pauses.played_time(time) as f64 / 1e3);
            }
            visit(row)
        };
        let Some(max_lateness) = self.max_lateness else {
            return self.for_each_row_in_window(rows, &mut cap_and_visit);
        };

        let mut sorter = RowSorter::new(max_lateness);
        self.for_each_row_in_window(rows, &mut |row| match time_of(&row) {
            Some(time) => sorter.add(time, row, &mut cap_and_visit),
            None => cap_and_visit(row),
        })?;
        sorter.finish(&mut cap_and_visit)
    }

    fn for_each_row_in_window(&self, rows: &impl TimedRows, visit: &mut RowVisitor) -> Result<()> {
        let Some(window) = &self.window else { return rows.for_each_recorded_row(visit) };
        let mut is_empty = true;
        rows.for_each_recorded_row(&mut |row| {
            // A row that would be sent without a time is kept, so that it is reported.
            let is_inside = time_of(&row).map_or_else(|| rows.may_send(&row), |time| window.times.contains(&time));
            is_empty &= !is_inside;
            if is_inside { visit(row) } else { Ok(()) }
        })?;
        if is_empty { Err(window.error_if_empty.clone()) } else { Ok(()) }
    }
}

/// Returns the extent of the rows' times, or `None` if no row has one.
fn find_span(rows: &impl TimedRows) -> Result<Option<Span>> {
    let mut found = None;
    rows.for_each_recorded_row(&mut |row| {
        if let Some(time) = time_of(&row) {
            let span = found.get_or_insert(Span { earliest: time, latest: time, max_lateness: 0 });
            span.earliest = span.earliest.min(time);
            span.latest = span.latest.max(time);
            span.max_lateness = span.max_lateness.max(span.latest - time);
        }
        Ok(())
    })?;
    Ok(found)
}

impl Window {
    fn new(trace: &TraceSettings, span: &Span, file_name: &str) -> Self {
        let start = span.earliest + trace.from.map_or(0, to_microseconds);
        let end = trace.to.map_or(i64::MAX, |to| span.earliest + to_microseconds(to));

        let length = HumanDuration(Duration::from_millis((span.latest - span.earliest) as u64 / 1000));
        let cause = format!("{file_name} has no row in the window of `load.trace`, and its rows span {length}");
        let fix = "change `from` and `to`, which count from its earliest row, or check `source.timestamp_unit`";
        Self { times: start..end, error_if_empty: Error::input(cause).fix(fix) }
    }
}

fn time_of(row: &Row) -> Option<i64> {
    Some((row.timestamp? * 1e3).round() as i64)
}

fn to_microseconds(duration: HumanDuration) -> i64 {
    duration.0.as_micros() as i64
}
