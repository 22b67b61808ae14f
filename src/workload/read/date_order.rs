//! Decides whether a column's dates have the month, the day or the year first, and rejects a column that is ambiguous.
//!
//! Every date is parsed in each order that has fitted so far. Only the time since the first row matters, so orders that
//! give the same elapsed times are equally good: 01/02 is no problem while the date stays the same.

use super::{
    dates::{self, ALL_ORDERS, DATE_FIX, DateOrder, UnixNanoseconds},
    row_error::{LocatedRowError, RowError},
};
use crate::text::excerpt;

/// An order that puts two successive rows more than 300 days apart has probably taken the day for the year.
const MAX_PLAUSIBLE_GAP_NS: i128 = 300 * 86_400 * 1_000_000_000;

/// Finds the order of a column's dates from all of its cells.
pub(super) struct DateOrderDetector {
    /// The orders in which every date so far is valid.
    candidates: Vec<OrderCandidate>,
}

/// What the dates so far look like when they are read in one order.
struct OrderCandidate {
    order: DateOrder,
    first_time: Option<UnixNanoseconds>,
    /// The time from the first row to the latest one.
    elapsed_ns: i128,
    has_implausible_gap: bool,
    /// The first conflict with each of the other orders.
    conflicts: Vec<OrderConflict>,
}

/// A row at which another order gives a different elapsed time.
struct OrderConflict {
    other_order: DateOrder,
    line: u32,
    text: String,
}

impl OrderCandidate {
    fn new(order: DateOrder) -> Self {
        Self { order, first_time: None, elapsed_ns: 0, has_implausible_gap: false, conflicts: Vec::new() }
    }

    fn has_year_first(&self) -> bool {
        self.order == DateOrder::YearMonthDay
    }

    fn advance_to(&mut self, time: UnixNanoseconds) {
        let elapsed_ns = time - *self.first_time.get_or_insert(time);
        self.has_implausible_gap |= (elapsed_ns - self.elapsed_ns).abs() > MAX_PLAUSIBLE_GAP_NS;
        self.elapsed_ns = elapsed_ns;
    }
}

impl DateOrderDetector {
    pub fn new() -> Self {
        Self { candidates: ALL_ORDERS.iter().map(|&order| OrderCandidate::new(order)).collect() }
    }

    /// Takes the next cell of the column, and fails if no order fits both it and the cells before it.
    pub fn add(&mut self, text: &str, line: u32) -> Result<(), RowError> {
        self.candidates.retain_mut(|candidate| {
            let Ok(time) = dates::parse(text, candidate.order) else { return false };
            candidate.advance_to(time);
            true
        });
        if self.candidates.is_empty() {
            return Err(dates::not_a_date_error(text));
        }

        let elapsed_by_order: Vec<_> = self.candidates.iter().map(|other| (other.order, other.elapsed_ns)).collect();
        for candidate in &mut self.candidates {
            for &(other_order, other_elapsed_ns) in &elapsed_by_order {
                let is_known = candidate.conflicts.iter().any(|conflict| conflict.other_order == other_order);
                if other_elapsed_ns != candidate.elapsed_ns && !is_known {
                    candidate.conflicts.push(OrderConflict { other_order, line, text: excerpt(text, 40) });
                }
            }
        }
        Ok(())
    }

    /// Returns the column's order, or an error at the first row that the remaining orders read differently.
    pub fn finish(mut self) -> Result<DateOrder, LocatedRowError> {
        self.drop_implausible_year_position();
        let Some(first) = self.candidates.first() else { return Ok(DateOrder::MonthDayYear) };

        let is_candidate = |order: DateOrder| self.candidates.iter().any(|candidate| candidate.order == order);
        if let Some(conflict) = first.conflicts.iter().find(|conflict| is_candidate(conflict.other_order)) {
            let unclear_part = if conflict.other_order == DateOrder::YearMonthDay { "year" } else { "month" };
            let cause = format!("in `{}`, either number could be the {unclear_part}", conflict.text);
            return Err(RowError::new(cause, DATE_FIX).on_line(conflict.line));
        }
        Ok(first.order)
    }

    /// Drops the orders with the year first, or those with the year last, if only the others give plausible gaps.
    ///
    /// A gap never decides between the day and the month. 01/01 and 12/01 may be eleven days apart, or eleven months.
    fn drop_implausible_year_position(&mut self) {
        let plausible = || self.candidates.iter().filter(|candidate| !candidate.has_implausible_gap);
        let year_may_be_first = plausible().any(OrderCandidate::has_year_first);
        let year_may_be_last = plausible().any(|candidate| !candidate.has_year_first());
        if year_may_be_first != year_may_be_last {
            self.candidates.retain(|candidate| candidate.has_year_first() == year_may_be_first);
        }
    }
}
