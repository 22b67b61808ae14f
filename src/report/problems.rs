//! Names the points and the searches that gave no answer. The text is not yet escaped.

use super::configuration::Configuration;
use crate::analysis::{Summary, Verdict};

/// The longest excerpt of the error of a point, in characters.
const MAX_ERROR_LENGTH: usize = 330;

/// Returns a sentence for each point that failed, for each search that was not decided, and for the unfinished points.
pub(super) fn problems(summary: &Summary) -> Vec<String> {
    let mut problems = Vec::new();
    let mut unfinished = Vec::new();
    for point in &summary.points {
        match &point.error {
            Some(error) => {
                let one_line = Vec::from_iter(error.split_whitespace()).join(" ");
                problems.push(format!(
                    "The point {} failed: {}",
                    point.point,
                    without_middle(&one_line, MAX_ERROR_LENGTH)
                ));
            }
            None if point.verdict == Verdict::Interrupted => unfinished.push(&point.point),
            None => {}
        }
    }
    for search in summary.search.iter().filter(|search| search.verdict == Verdict::Inconclusive) {
        let label = Configuration::new(&search.variant, &search.point).label();
        let subject = label.map(|label| format!(" of {label}")).unwrap_or_default();
        problems.push(format!("The search{subject} is inconclusive: {}.", search.reason));
    }
    match unfinished.as_slice() {
        [] => {}
        [point] => problems.insert(0, format!("The point {point} did not run to its end.")),
        [first, ..] => {
            problems.insert(0, format!("{} points did not run to their end, such as {first}.", unfinished.len()))
        }
    }
    problems
}

/// Shortens a text to about `max_chars`. An error has its cause at the start, and a server's log and the fix at the end.
pub(super) fn without_middle(text: &str, max_chars: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= max_chars {
        return text.into();
    }
    let start = String::from_iter(&characters[..max_chars / 3]);
    let end = String::from_iter(&characters[characters.len() - 2 * max_chars / 3..]);
    format!("{start} … {end}")
}
