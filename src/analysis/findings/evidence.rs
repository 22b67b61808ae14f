//! What findings are made from, and how they write their numbers.

use crate::analysis::{format::CaseSummary, server::ServerView, stats::CaseStats};

/// No finding rests on fewer successful requests than this.
pub(super) const MIN_REQUESTS: u64 = 10;

#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    pub case: &'a CaseSummary,
    pub stats: &'a CaseStats,
    pub server: &'a ServerView,
    /// Whether inferlab itself turned the server's prefix cache off.
    pub is_cache_turned_off: bool,
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share.min(1.0))
}

pub(super) fn time(milliseconds: f64) -> String {
    match milliseconds {
        ..10.0 => format!("{milliseconds:.1} ms"),
        ..10_000.0 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.1} s", milliseconds / 1e3),
    }
}
