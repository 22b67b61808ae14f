//! The rows that a run sends, and those that it passed over on the way.

use std::collections::BTreeMap;

use super::{
    SourceContext, layout,
    read::{Body, Row, Visitor},
};
use crate::error::Result;

/// The fewest rows of a trace that are held at first. If its window needs more, this many times more are held.
const FIRST_ROWS: usize = 1024;
const GROWTH: usize = 8;
/// If a window needs more rows than this that are not due in it, those rows are left out.
const MOST_IDLE_ROWS: usize = 1 << 16;
/// The rows that are then held after the window, to show that the trace did not run out.
const SPARE_ROWS: usize = 16;

/// A row that will be sent: its prompt or its length is final, and it has an output length.
pub(super) struct Chosen {
    pub row: Row,
    pub output_length: u32,
    pub input_length: Option<u32>,
}

/// A row to send, or the reason why it is passed over.
pub(super) type RowDecision = Result<Chosen, &'static str>;

struct PassedOver {
    reason: &'static str,
    /// How many rows were chosen before it.
    position: usize,
    timestamp: Option<f64>,
}

#[derive(Default)]
pub(super) struct RowSelector {
    pub chosen: Vec<Chosen>,
    passed_over: Vec<PassedOver>,
    /// The rows of a trace that were read but not held, and the earliest of their times.
    later_rows: usize,
    earliest_later_time: Option<f64>,
}

impl RowSelector {
    pub fn add(&mut self, timestamp: Option<f64>, verdict: RowDecision) {
        match verdict {
            Ok(chosen) => self.chosen.push(chosen),
            Err(reason) => self.passed_over.push(PassedOver { reason, position: self.chosen.len(), timestamp }),
        }
    }

    /// Chooses from a file whose rows are all sent in order, or all those of a window of time.
    ///
    /// Only the start of the file is held. Each later row is taken to be as early as the earliest of them, so if the
    /// window still ends within the start, nothing is missing. `judge` adds rows to a choice, and `longest` is the most
    /// input tokens that it lets pass.
    pub fn in_order(
        context: SourceContext,
        longest: u32,
        read: impl Fn(&mut Visitor) -> Result<()>,
        judge: impl Fn(Vec<Row>, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let span = context.layout.windows_ms();
        let mut fewest = FIRST_ROWS;
        loop {
            let mut choice = Self::default();
            let mut held: Vec<Row> = Vec::new();
            let mut rows_past_span = 0;
            let mut tokens = 0;
            read(&mut |row| {
                let elapsed =
                    row.timestamp.zip(held.first().and_then(|first| first.timestamp)).map(|(now, first)| now - first);
                if rows_past_span >= fewest {
                    choice.later_rows += 1;
                    choice.earliest_later_time =
                        row.timestamp.into_iter().chain(choice.earliest_later_time).reduce(f64::min);
                    return Ok(());
                }
                if span.is_some_and(|span| elapsed.is_none_or(|elapsed| elapsed >= span)) {
                    rows_past_span += 1;
                } else if let Body::Length { tokens: own, .. } = row.body {
                    tokens += u64::from(if own <= longest { own } else { 0 });
                    layout::check_size(held.len() as u64 - rows_past_span as u64, tokens)?;
                }
                held.push(row);
                Ok(())
            })?;
            judge(held, &mut choice)?;
            let needed = choice.sizes(context).map_or(usize::MAX, |sizes| total(&sizes));
            if choice.later_rows == 0 || needed <= choice.chosen.len() {
                return Ok(choice);
            }
            if let Some(window) =
                context.layout.window_ms().filter(|&window| span == Some(window) && fewest >= MOST_IDLE_ROWS)
            {
                return choice.of_unordered_trace(context, window, read, judge);
            }
            fewest = fewest.saturating_mul(GROWTH);
        }
    }

    /// Chooses again from a trace that is far out of order, and holds only the rows that may be due in its one window.
    fn of_unordered_trace(
        &self,
        context: SourceContext,
        window: f64,
        read: impl Fn(&mut Visitor) -> Result<()>,
        judge: impl Fn(Vec<Row>, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let warmup = context.layout.warmup();
        let last_warmup = self.chosen.iter().take(warmup).map(|chosen| chosen.row.number).next_back();
        let start = self.earliest_time(warmup);
        let end = start + window;
        let mut held = Vec::new();
        let mut spare = Vec::new();
        read(&mut |row| {
            if Some(row.number) <= last_warmup || row.timestamp.is_none_or(|time| time < end) {
                held.push(row);
            } else if spare.len() < SPARE_ROWS {
                spare.push(row);
            }
            layout::check_size(held.len() as u64, 0)
        })?;
        let mut choice = Self::default();
        judge(held.into_iter().chain(spare).collect(), &mut choice)?;
        // If the earliest row was passed over, the window starts later, and so ends later too.
        match choice.earliest_time(warmup) > start {
            true => choice.of_unordered_trace(context, window, read, judge),
            false => Ok(choice),
        }
    }

    /// The earliest time of the rows after the warm-up.
    fn earliest_time(&self, warmup: usize) -> f64 {
        let times = self.chosen.iter().skip(warmup).filter_map(|chosen| chosen.row.timestamp);
        times.chain(self.earliest_later_time).fold(f64::INFINITY, f64::min)
    }

    /// Each slice's warm-up and measured rows. The error is how many rows are needed.
    pub fn sizes(&self, context: SourceContext) -> Result<Vec<(usize, usize)>, usize> {
        let time = |row: usize| self.chosen.get(row).map_or(self.earliest_later_time, |chosen| chosen.row.timestamp);
        context.layout.allot(self.chosen.len() + self.later_rows, time)
    }

    /// The rows that were passed over among those that slices of these `sizes` play, by reason.
    pub fn dropped(&self, context: SourceContext, sizes: &[(usize, usize)]) -> BTreeMap<String, u64> {
        let played = total(sizes);
        let last_slice = &self.chosen[played - sizes.last().map_or(0, |&(_, measured)| measured)..played];
        let start = last_slice.iter().filter_map(|chosen| chosen.row.timestamp).reduce(f64::min);
        let end = start.zip(context.layout.window_ms()).map(|(start, window)| start + window);
        let takes_all = sizes.is_empty() || played == self.chosen.len();
        let mut dropped = BTreeMap::new();
        for row in self.passed_over.iter().filter(|row| takes_all || row.position < played) {
            if row.timestamp.zip(end).is_none_or(|(time, end)| time < end) {
                *dropped.entry(row.reason.into()).or_default() += 1;
            }
        }
        dropped
    }
}

pub(super) fn total(sizes: &[(usize, usize)]) -> usize {
    sizes.iter().map(|(warmup, measured)| warmup + measured).sum()
}
