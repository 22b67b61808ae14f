//! Gathers what a reader must know before trusting a run's verdict. The text is not yet escaped.

use crate::{
    analysis::{CaseSummary, Summary, Verdict},
    report::{
        messages::{condense, condensed_errors, run_warnings_beside_answer},
        order::SortedReport,
    },
};

const NO_INTERVAL: &str = "a regression gate passed on one repeat, which cannot tell a change from noise; \
                           raise `load.repeats`";

/// Each list gives similar messages of several cases once.
pub(super) struct Caveats {
    /// The failures of requests, even those that a gate allows.
    pub errors: Vec<String>,
    /// The warnings about the whole run, such as another model in the baseline.
    pub run_warnings: Vec<String>,
    pub doubts: Vec<String>,
    /// The warnings that leave the verdict as sound as it is.
    pub other_warnings: Vec<String>,
}

impl Caveats {
    /// Gathers the caveats, without those that one of the `known` sentences has already.
    pub fn new(report: &SortedReport, known: &[&str]) -> Self {
        let summary = &report.summary;
        let is_new = |message: &String| !known.iter().any(|sentence| sentence.contains(message));
        let mut run_warnings = run_warnings_beside_answer(summary);
        run_warnings.retain(is_new);
        if has_pass_without_interval(summary) {
            run_warnings.push(NO_INTERVAL.into());
        }

        let mut other_warnings = condense(summary, |case| {
            let others = case.warnings.iter().filter(|warning| !doubts_of(case).any(|doubt| doubt == *warning));
            others.filter(|warning| is_new(warning)).cloned().collect()
        });
        // A history keeps the runs of an older spec for a long time, and the verdict does not rest on them.
        if let Some(baseline) = report.baseline
            && let Some(full_warning) = baseline.passed_over_warning()
        {
            run_warnings.retain(|warning| !warning.ends_with(&full_warning));
            let count = baseline.passed_over.len();
            other_warnings
                .push(format!("the baseline leaves out {count} of the runs that it found; the full report says why"));
        }

        let doubts = condense(summary, |case| doubts_of(case).filter(|doubt| is_new(doubt)).cloned().collect());
        Self { errors: condensed_errors(summary), run_warnings, doubts, other_warnings }
    }

    /// Returns whether there is a reason not to take a pass at its word.
    pub fn weaken_a_pass(&self) -> bool {
        !(self.errors.is_empty() && self.run_warnings.is_empty() && self.doubts.is_empty())
    }
}

fn doubts_of(case: &CaseSummary) -> impl Iterator<Item = &String> {
    case.validity_issues.iter().map(|issue| &issue.reason)
}

fn has_pass_without_interval(summary: &Summary) -> bool {
    let mut passed = summary.gates.iter().filter(|gate| gate.verdict == Verdict::Pass && gate.max_regression.is_some());
    // A reference of zero gives neither a change nor an interval, however many repeats there are.
    passed.any(|gate| gate.measured.change.is_some() && gate.measured.interval.is_none())
}
