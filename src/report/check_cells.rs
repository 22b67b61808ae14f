//! Words the results of the output checks, for tables and for the terminal.

use super::numbers::format_percent;
use crate::{
    metric::{CheckCounts, CheckFigures},
    request::Check,
};

/// Returns a share with the number of replies that were cut off. It is empty if the check applied to no request, so
/// that a run without the check has no such column.
pub(super) fn check_cell(counts: Option<CheckCounts>) -> String {
    let share = counts.and_then(CheckCounts::share).map(format_percent).unwrap_or_default();
    match counts.map_or(0, |counts| counts.cut_off) {
        0 => share,
        cut_off => format!("{share} ({cut_off} cut off)"),
    }
}

/// Returns a line for each check that applied, with all its counts.
pub(super) fn describe_checks(figures: CheckFigures) -> Vec<String> {
    let describe = |check| {
        let CheckCounts { checked, passed, wrong, cut_off, no_reply } = figures.of(check)?;
        let label = match check {
            Check::Accuracy => "right answers",
            Check::ValidJson => "valid JSON",
        };
        Some(format!("{label}: {passed} of {checked}; {wrong} wrong, {cut_off} cut off, {no_reply} without a reply"))
    };
    Check::ALL.into_iter().filter_map(describe).collect()
}
