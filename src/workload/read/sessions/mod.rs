//! Finds the rows of a file that are turns of one session, and joins them.

mod grouping;
mod index;
mod join;
mod refusals;
pub(super) mod turn_fields;
pub(super) mod turn_lists;

pub(in crate::workload) use self::index::SessionIndex;
pub(super) use self::refusals::SessionRefusals;
pub(in crate::workload) use super::turn::{BlockLayout, TurnFields};
