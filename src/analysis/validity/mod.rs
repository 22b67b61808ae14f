//! Finds the ways in which a case did not measure what it claims to.
//!
//! A validity issue keeps the gates that it concerns from passing. A warning only informs the reader.

pub(super) mod cache_contamination;
mod checks;
mod lag;
mod warnings;

pub(crate) use self::warnings::rate_limit_warning;
pub(super) use self::{
    checks::{find_issues, find_selection_issues},
    lag::LagBounds,
    warnings::{MIN_SENT_SHARE, RateShortfall, find_warnings},
};
