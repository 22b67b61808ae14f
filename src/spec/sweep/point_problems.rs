//! Places the problems of a sweep's points in the file, and names once a problem that several points have.

use std::collections::{HashMap, HashSet};

use super::axis::Choice;
use crate::{
    case_key::Point,
    document::{Document, KeyPath, Problem},
    text::excerpt,
};

/// A point's label is cut to this many characters in a message.
const MAX_SHOWN_CHARS: usize = 120;

/// A point whose spec was refused.
pub(super) struct RefusedPoint<'a> {
    pub point: Point,
    pub choices: Vec<Choice<'a>>,
    pub problems: Vec<Problem>,
}

/// What makes two problems the same one.
#[derive(PartialEq, Eq, Hash)]
struct ProblemId {
    path: KeyPath,
    message: String,
}

impl ProblemId {
    fn of(problem: &Problem) -> Self {
        Self { path: problem.path.clone(), message: problem.message.clone() }
    }
}

/// Whether a problem depends on the values of a point.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    AllPoints,
    SomePoints,
}

/// Returns the problems of the `refused` points, of a sweep that has `point_count` points in all.
pub(super) fn place(document: &Document, refused: Vec<RefusedPoint>, point_count: usize) -> Vec<Problem> {
    let mut counts: HashMap<ProblemId, usize> = HashMap::new();
    for problem in refused.iter().flat_map(|point| &point.problems) {
        *counts.entry(ProblemId::of(problem)).or_default() += 1;
    }

    let mut reported = HashSet::new();
    let mut placed = Vec::new();
    for RefusedPoint { point, choices, problems } in refused {
        for problem in problems {
            let is_everywhere = counts[&ProblemId::of(&problem)] >= point_count;
            let extent = if is_everywhere { Extent::AllPoints } else { Extent::SomePoints };
            let mut problem = move_to_cause(problem, &choices, extent, document);
            if !reported.insert(ProblemId::of(&problem)) {
                continue;
            }
            if extent == Extent::SomePoints {
                let label = excerpt(&point.to_string(), MAX_SHOWN_CHARS);
                problem.message = format!("at the point {label}, {}", problem.message);
            }
            placed.push(problem);
        }
    }
    placed
}

/// Moves a problem to the swept value or key that caused it, if one did.
fn move_to_cause(mut problem: Problem, choices: &[Choice], extent: Extent, document: &Document) -> Problem {
    for choice in choices {
        let Some(inner_path) = problem.path.strip_prefix(choice.axis.path.as_slice()) else { continue };
        // What is wrong with every value, such as an unknown key, is wrong with the key.
        if inner_path.is_empty() && extent == Extent::AllPoints && choice.axis.values.len() > 1 {
            problem.path = choice.axis.written_at();
            return problem.at_key();
        }
        problem.path = [&choice.written_at(), inner_path].concat();
        return problem;
    }

    let Some(choice) = choices.iter().find(|choice| choice.axis.path.starts_with(&problem.path)) else {
        return problem;
    };
    let is_written = document.value_at(&problem.path.join(".")).is_some();
    match extent {
        Extent::SomePoints => problem.path = choice.written_at(),
        Extent::AllPoints if !is_written => problem.path = choice.axis.written_at(),
        Extent::AllPoints => {}
    }
    problem
}
