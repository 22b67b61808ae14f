//! Gathers the warnings, findings and errors of the cases, so that many cases do not say the same thing many times.

use super::{configuration::join_labels, detail::Detail};
use crate::{
    analysis::{CaseSummary, Summary},
    text::serialized_name,
};

/// Messages that differ only in their numbers.
struct SimilarMessages {
    /// What is left of each of them without its numbers.
    words: String,
    /// The first one in full, after the label of its case.
    first: String,
    /// The labels of the cases that have the others.
    other_cases: Vec<String>,
}

impl SimilarMessages {
    fn into_text(self) -> String {
        match self.other_cases.as_slice() {
            [] => self.first,
            others => format!("{} (likewise in {})", self.first, join_labels(others)),
        }
    }
}

/// Returns the run's warnings and those of its cases. Of a run with many cases, similar ones are given once.
pub(crate) fn warnings_to_show(summary: &Summary) -> Vec<String> {
    match Detail::suited_to(summary) {
        Detail::Full => summary.all_warnings(),
        Detail::Brief => [summary.warnings.clone(), condense(summary, |case| case.warnings.clone())].concat(),
    }
}

/// Returns `warnings_to_show` without those that repeat the error of a point, which the answer has already.
pub(super) fn warnings_beside_answer(summary: &Summary) -> Vec<String> {
    without_point_errors(summary, warnings_to_show(summary))
}

/// Returns those of `warnings_beside_answer` that are about the whole run.
pub(super) fn run_warnings_beside_answer(summary: &Summary) -> Vec<String> {
    without_point_errors(summary, summary.warnings.clone())
}

fn without_point_errors(summary: &Summary, mut warnings: Vec<String>) -> Vec<String> {
    let point_errors: Vec<&String> = summary.points.iter().filter_map(|point| point.error.as_ref()).collect();
    warnings.retain(|warning| !point_errors.iter().any(|error| warning.ends_with(*error)));
    warnings
}

/// Returns the findings of the cases, each after the label of its case.
pub(super) fn findings(summary: &Summary, detail: Detail) -> Vec<String> {
    let messages_of = |case: &CaseSummary| Vec::from_iter(case.findings.iter().map(|finding| finding.message.clone()));
    if detail == Detail::Brief {
        return condense(summary, messages_of);
    }
    let mut findings = Vec::new();
    for case in &summary.cases {
        findings.extend(messages_of(case).iter().map(|message| format!("{}: {message}", case.key())));
    }
    findings
}

/// Returns a line for each distinct failure of requests.
pub(super) fn condensed_errors(summary: &Summary) -> Vec<String> {
    condense(summary, |case| {
        let groups = case.errors.iter();
        groups
            .map(|group| format!("{} failed ({}): {}", group.count, serialized_name(group.kind), group.message))
            .collect()
    })
}

/// Returns the first of each set of similar messages, with the cases that have the others.
pub(super) fn condense(summary: &Summary, messages_of: impl Fn(&CaseSummary) -> Vec<String>) -> Vec<String> {
    let mut sets: Vec<SimilarMessages> = Vec::new();
    for case in &summary.cases {
        let label = case.key().to_string();
        for message in messages_of(case) {
            let words = without_numbers(&message);
            match sets.iter_mut().find(|set| set.words == words) {
                Some(set) if set.other_cases.last() == Some(&label) => {}
                Some(set) => set.other_cases.push(label.clone()),
                None => sets.push(SimilarMessages { words, first: format!("{label}: {message}"), other_cases: vec![] }),
            }
        }
    }
    sets.into_iter().map(SimilarMessages::into_text).collect()
}

/// Returns what similar messages have in common.
pub(super) fn without_numbers(message: &str) -> String {
    message.replace(|character: char| character.is_ascii_digit() || character == '.', "")
}
