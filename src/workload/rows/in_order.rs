//! Selects the rows of a file in their order: either all of them, or those in the time window that a run plays.
//!
//! A trace may be far larger than memory, so for a window only the start of the file is held. Every row after that is
//! assumed to be as early as the earliest of them. If the window still ends within the rows that are held, none is
//! missing. Otherwise the file is read again, and more of it is held.

use super::{
    selection::{RowSelection, TraceTail},
    session_entries::generated_size,
};
use crate::{
    error::Result,
    workload::{
        layout::{self, PopulationLayout},
        read::{Row, RowBody, RowVisitor},
        size_limit::check_population_size,
    },
};

/// How many rows outside the window the first pass holds.
const INITIAL_LOOKAHEAD_ROWS: usize = 1024;
/// Each further pass holds this many times as many.
const LOOKAHEAD_GROWTH: usize = 8;
/// If a single window needs a longer lookahead than this, the rows outside the window are left out instead.
const MAX_LOOKAHEAD_ROWS: usize = 1 << 16;
/// How many rows outside the window are still kept then, to show that the trace did not run out.
const TRAILING_ROWS: usize = 16;

/// A file of rows, and a source's rules for which of them are sent.
pub(in crate::workload) trait RowSource {
    /// Reads the file from its start, and passes each row to `visit`.
    fn for_each_row(&self, visit: &mut RowVisitor) -> Result<()>;

    /// Selects or drops each of `rows`, and adds the decisions to `selection` in order.
    fn decide_rows(&self, rows: Vec<Row>, selection: &mut RowSelection) -> Result<()>;

    /// Returns how many tokens are generated for a row that gives this length. It is 0 if the row is too long to be sent.
    fn generated_tokens(&self, tokens: u32) -> u32;
}

/// Selects all rows of a file, or enough of them to cover the layout's trace windows.
pub(in crate::workload) fn select_in_order(layout: &PopulationLayout, source: &impl RowSource) -> Result<RowSelection> {
    let mut lookahead_rows = INITIAL_LOOKAHEAD_ROWS;
    loop {
        let selection = select_from_start(layout, source, lookahead_rows)?;
        let sizes = selection.slice_sizes(layout);
        let holds_enough = sizes.is_ok_and(|sizes| layout::total_entries(&sizes) <= selection.selected.len());
        if holds_enough || selection.tail.row_count == 0 {
            return Ok(selection);
        }

        let has_one_window = layout.trace_window_ms() == layout.total_trace_window_ms();
        if let Some(window_ms) = layout.trace_window_ms()
            && has_one_window
            && lookahead_rows >= MAX_LOOKAHEAD_ROWS
        {
            return select_from_unordered_trace(layout, source, window_ms, &selection);
        }
        lookahead_rows = lookahead_rows.saturating_mul(LOOKAHEAD_GROWTH);
    }
}

/// Selects from the start of the file, until `lookahead_rows` have been outside the windows. The rest is the tail.
fn select_from_start(
    layout: &PopulationLayout,
    source: &impl RowSource,
    lookahead_rows: usize,
) -> Result<RowSelection> {
    let total_window_ms = layout.total_trace_window_ms();
    let mut held: Vec<Row> = Vec::new();
    let mut tail = TraceTail::default();
    let mut rows_outside_window = 0;
    let mut tokens_to_generate = 0;
    source.for_each_row(&mut |row| {
        if rows_outside_window >= lookahead_rows {
            tail.add(&row);
            return Ok(());
        }

        let first_timestamp = held.first().and_then(|first| first.timestamp);
        let elapsed_ms = row.timestamp.zip(first_timestamp).map(|(timestamp, first)| timestamp - first);
        let is_outside_window =
            total_window_ms.is_some_and(|window| elapsed_ms.is_none_or(|elapsed| elapsed >= window));
        if is_outside_window {
            rows_outside_window += 1;
        } else if let RowBody::Length { tokens, .. } = row.body {
            // A trace that is too large is rejected here, before all of it has been read.
            let generated_tokens = u64::from(source.generated_tokens(tokens));
            if generated_tokens > 0 {
                tokens_to_generate += generated_size(&row) - u64::from(tokens) + generated_tokens;
            }
            check_population_size((held.len() - rows_outside_window) as u64, tokens_to_generate)?;
        }
        held.push(row);
        Ok(())
    })?;

    let mut selection = RowSelection::with_tail(tail);
    source.decide_rows(held, &mut selection)?;
    Ok(selection)
}

/// Selects from a trace that is far out of order, holding only the rows that may be due in its single window.
///
/// The `previous` selection shows which rows are the warm-up, and when the window starts at the earliest.
fn select_from_unordered_trace(
    layout: &PopulationLayout,
    source: &impl RowSource,
    window_ms: f64,
    previous: &RowSelection,
) -> Result<RowSelection> {
    let warmup = layout.warmup();
    let last_warmup_row = previous.selected.iter().take(warmup).map(|selected| selected.row.number).next_back();
    let window_start = previous.earliest_measured_timestamp(warmup);
    let window_end = window_start + window_ms;

    let mut held = Vec::new();
    let mut trailing = Vec::new();
    source.for_each_row(&mut |row| {
        let is_warmup = last_warmup_row.is_some_and(|last| row.number <= last);
        if is_warmup || row.timestamp.is_none_or(|timestamp| timestamp < window_end) {
            held.push(row);
        } else if trailing.len() < TRAILING_ROWS {
            trailing.push(row);
        }
        check_population_size(held.len() as u64, 0)
    })?;
    held.append(&mut trailing);

    let mut selection = RowSelection::default();
    source.decide_rows(held, &mut selection)?;
    // If the earliest row was dropped, the window starts later, and so ends later too.
    if selection.earliest_measured_timestamp(warmup) > window_start {
        return select_from_unordered_trace(layout, source, window_ms, &selection);
    }
    Ok(selection)
}
