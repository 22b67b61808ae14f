//! The cells of the columns that a table has only if some request was rate limited, abandoned or skipped.

use super::numbers::{NOT_MEASURED, format_percent};
use crate::{
    analysis::{RequestCounts, Summary},
    metric::Metrics,
};

/// Returns the share of rate-limited requests. The cell is empty if the run has none, so that its column is left out.
pub(super) fn rate_limited_cell(summary: &Summary, metrics: &Metrics) -> String {
    if !summary.has_rate_limited_requests() {
        return String::new();
    }
    metrics.rate_limited_ratio.map_or(NOT_MEASURED.into(), format_percent)
}

/// Returns the number of abandoned requests. The cell is empty if the run has none, so that its column is left out.
pub(super) fn abandoned_cell(summary: &Summary, requests: RequestCounts) -> String {
    let has_any = summary.cases.iter().any(|case| case.pooled.requests.abandoned > 0);
    if has_any { requests.abandoned.to_string() } else { String::new() }
}

/// Returns the number of skipped turns. The cell is empty if the run has none, so that its column is left out.
pub(super) fn skipped_cell(summary: &Summary, requests: RequestCounts) -> String {
    let has_any = summary.cases.iter().any(|case| case.pooled.requests.skipped > 0);
    if has_any { requests.skipped.to_string() } else { String::new() }
}
