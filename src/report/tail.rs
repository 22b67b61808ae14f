//! Chooses the tail percentile that a table shows beside its medians, and formats both.

use super::numbers::{NOT_MEASURED, format_number};
use crate::metric::{Distribution, Metrics, Statistic};

/// The percentiles to choose from, the highest first. As in a gate, a percentile p needs 1 / (1 − p) samples.
const CANDIDATES: [Candidate; 2] = [
    Candidate { statistic: Statistic::P99, min_samples: 100 },
    Candidate { statistic: Statistic::P90, min_samples: 10 },
];

#[derive(Clone, Copy)]
struct Candidate {
    statistic: Statistic,
    min_samples: u64,
}

/// The statistic that stands for the slow requests in one table.
#[derive(Clone, Copy)]
pub(super) struct Tail(Candidate);

impl Tail {
    /// Returns the highest percentile that at least half of the rows have enough requests for, or else the maximum.
    pub fn for_rows<'a>(rows: impl IntoIterator<Item = &'a Metrics>) -> Self {
        let counts: Vec<u64> = rows.into_iter().filter_map(|metrics| Some(metrics.latency_ms?.count)).collect();
        let suits_most = |candidate: &Candidate| {
            2 * counts.iter().filter(|&&count| count >= candidate.min_samples).count() >= counts.len()
        };
        let maximum = Candidate { statistic: Statistic::Max, min_samples: 1 };
        Self(CANDIDATES.into_iter().find(suits_most).unwrap_or(maximum))
    }

    /// Returns the heading of the tail's columns, such as `p99`.
    pub fn name(self) -> &'static str {
        self.0.statistic.name()
    }

    /// Formats the tail of some times. With too few samples it is the largest of them, and is put in brackets.
    pub fn format(self, times: Option<Distribution>) -> String {
        let text = format_statistic(times, self.0.statistic);
        let has_too_few = times.is_some_and(|times| times.count < self.0.min_samples);
        if has_too_few { format!("({text})") } else { text }
    }

    /// Returns the sentence that explains the brackets, if any of the rows has them.
    pub fn note(self, rows: &[Vec<String>]) -> Option<String> {
        let is_bracketed = |cell: &String| cell.starts_with('(') && cell.ends_with(')');
        let explanation = || format!("A time in brackets is the largest of too few samples for a {}.", self.name());
        rows.iter().flatten().any(is_bracketed).then(explanation)
    }
}

/// Formats the median of some times, or returns a dash if there are none.
pub(super) fn format_median(times: Option<Distribution>) -> String {
    format_statistic(times, Statistic::P50)
}

/// Formats a statistic. One that falls on a request which timed out is only a lower bound, and says so.
fn format_statistic(times: Option<Distribution>, statistic: Statistic) -> String {
    let Some(times) = times else { return NOT_MEASURED.into() };
    let prefix = if times.is_lower_bound(statistic) { "≥" } else { "" };
    format!("{prefix}{}", format_number(times.get(statistic)))
}
