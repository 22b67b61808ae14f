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
                problems.push(format!("The point {} failed: {}", point.point, without_middle(&one_line)));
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

/// Shortens an error. Its start has the cause, and its end has the last lines of a server's log and the fix.
fn without_middle(error: &str) -> String {
    let characters: Vec<char> = error.chars().collect();
    if characters.len() <= MAX_ERROR_LENGTH {
        return error.into();
    }
    let start = String::from_iter(&characters[..MAX_ERROR_LENGTH / 3]);
    let end = String::from_iter(&characters[characters.len() - 2 * MAX_ERROR_LENGTH / 3..]);
    format!("{start} … {end}")
}
