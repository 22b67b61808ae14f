//! The rows of a file that a run sends, and the reasons why others were dropped.

use std::collections::BTreeMap;

use crate::workload::{
    layout::{self, PopulationLayout, SliceSize, TooFewRows},
    read::{Row, RowBody},
};

/// A row that will be sent. Its body is a final prompt, or a length to generate one for.
pub(in crate::workload) struct SelectedRow {
    pub row: Row,
    pub output_length: u32,
    /// The prompt's length, if the source has already measured it. It is below a body's `Length` if that is clipped.
    pub input_length: Option<u32>,
}

impl SelectedRow {
    /// Returns the length of the prompt that must be generated for the row, if it has none of its own.
    pub fn generated_length(&self) -> Option<u32> {
        let RowBody::Length { tokens, .. } = self.row.body else { return None };
        Some(self.input_length.unwrap_or(tokens))
    }
}

/// Why a row is not sent. docs/sources.md describes each reason.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::workload) enum DropReason {
    TooLong,
    NoAnswer,
    AnswerTooShort,
    RolesOutOfTurn,
    Empty,
    Placeholder,
    FailedRequest,
}

impl DropReason {
    /// Returns the reason's name in messages and in stored summaries.
    fn name(self) -> &'static str {
        match self {
            Self::TooLong => "too_long",
            Self::NoAnswer => "no_answer",
            Self::AnswerTooShort => "answer_too_short",
            Self::RolesOutOfTurn => "roles_out_of_turn",
            Self::Empty => "empty",
            Self::Placeholder => "placeholder",
            Self::FailedRequest => "failed_request",
        }
    }
}

/// What a source does with a row.
#[expect(clippy::large_enum_variant, reason = "most rows are selected, so a box would only add an allocation")]
pub(in crate::workload) enum RowDecision {
    Select(SelectedRow),
    Drop(DropReason),
}

struct DroppedRow {
    reason: DropReason,
    /// How many rows had been selected when this one was dropped.
    selected_before: usize,
    timestamp: Option<f64>,
}

/// The rows at the end of a trace that were read, but not held in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct TraceTail {
    pub row_count: usize,
    pub earliest_timestamp: Option<f64>,
}

impl TraceTail {
    pub fn add(&mut self, row: &Row) {
        self.row_count += 1;
        if let Some(timestamp) = row.timestamp {
            self.earliest_timestamp = Some(timestamp.min(self.earliest_timestamp.unwrap_or(timestamp)));
        }
    }
}

/// The rows that a source has selected and dropped so far.
#[derive(Default)]
pub(in crate::workload) struct RowSelection {
    pub selected: Vec<SelectedRow>,
    dropped: Vec<DroppedRow>,
    pub(super) tail: TraceTail,
    /// The number of rows in the whole file that a replay's filter left out.
    pub filtered_rows: u64,
}

impl RowSelection {
    /// Starts an empty selection from the rows that come before `tail`.
    pub(super) fn with_tail(tail: TraceTail) -> Self {
        Self { tail, ..Self::default() }
    }

    /// Records the decision about a row that has this `timestamp`.
    pub fn add(&mut self, timestamp: Option<f64>, decision: RowDecision) {
        match decision {
            RowDecision::Select(row) => self.selected.push(row),
            RowDecision::Drop(reason) => {
                self.dropped.push(DroppedRow { reason, selected_before: self.selected.len(), timestamp });
            }
        }
    }

    pub fn has_dropped(&self, reason: DropReason) -> bool {
        self.dropped.iter().any(|row| row.reason == reason)
    }

    /// Returns the earliest timestamp among the selected rows after the first `warmup`, and the rows of the tail.
    pub(super) fn earliest_measured_timestamp(&self, warmup: usize) -> f64 {
        let timestamps = self.selected.iter().skip(warmup).filter_map(|selected| selected.row.timestamp);
        timestamps.chain(self.tail.earliest_timestamp).fold(f64::INFINITY, f64::min)
    }

    /// Cuts the rows into slices. Each row of the tail counts as selected, and as early as the earliest of them.
    pub(super) fn slice_sizes(&self, layout: &PopulationLayout) -> Result<Vec<SliceSize>, TooFewRows> {
        let timestamp_of = |index: usize| match self.selected.get(index) {
            Some(selected) => selected.row.timestamp,
            None => self.tail.earliest_timestamp,
        };
        layout.sizes_for_rows(self.selected.len() + self.tail.row_count, timestamp_of)
    }

    /// Counts all dropped rows by reason.
    pub(super) fn count_all_drops(&self) -> BTreeMap<String, u64> {
        self.count_by_reason(self.dropped.iter())
    }

    /// Counts by reason the rows that were dropped from the part of the file that slices of these `sizes` send.
    pub(super) fn count_drops_within(&self, layout: &PopulationLayout, sizes: &[SliceSize]) -> BTreeMap<String, u64> {
        let sent_count = layout::total_entries(sizes);
        let sends_all = sent_count == self.selected.len();

        let last_measured_count = sizes.last().map_or(0, |size| size.measured);
        let last_measured = &self.selected[sent_count - last_measured_count..sent_count];
        let window_start = last_measured.iter().filter_map(|selected| selected.row.timestamp).reduce(f64::min);
        let window_end = window_start.zip(layout.trace_window_ms()).map(|(start, length)| start + length);

        self.count_by_reason(self.dropped.iter().filter(|row| {
            let is_among_sent_rows = sends_all || row.selected_before < sent_count;
            let is_before_window_end = row.timestamp.zip(window_end).is_none_or(|(timestamp, end)| timestamp < end);
            is_among_sent_rows && is_before_window_end
        }))
    }

    /// Counts these rows by reason, and adds those that the filter left out.
    fn count_by_reason<'a>(&self, rows: impl Iterator<Item = &'a DroppedRow>) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for row in rows {
            *counts.entry(row.reason.name().into()).or_default() += 1;
        }
        if self.filtered_rows > 0 {
            counts.insert("filtered".into(), self.filtered_rows);
        }
        counts
    }
}

/// Formats counts of dropped rows for a message, such as "1 empty, 3 too_long".
pub(in crate::workload) fn describe_drops(counts: &BTreeMap<String, u64>) -> String {
    let descriptions: Vec<String> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    descriptions.join(", ")
}
