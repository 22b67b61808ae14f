//! Changes when a trace's rows are sent: it cuts a window, puts a log in order, and caps the pauses.
//!
//! All of this happens before the population is made, so its digest covers it, and a frozen file holds the result.

mod pauses;
mod start_order;
mod survey;
mod think_times;

pub(super) use self::{
    survey::{TimeChanges, TimedRows, Timeline},
    think_times::cap_think_times,
};
