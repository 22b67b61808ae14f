//! Adds repeats to the loads of a list, one at a time, while their gates need more.

use super::interface::{NextStep, RunSchedule};
use crate::run::case_progress::CaseProgress;

pub(super) struct AdaptiveRepeatsSchedule {
    /// This schedule decides the cases, and the order of the repeats that they have.
    pub inner: Box<dyn RunSchedule>,
}

impl RunSchedule for AdaptiveRepeatsSchedule {
    fn next_step(&self, cases: &[CaseProgress]) -> NextStep {
        match self.inner.next_step(cases) {
            NextStep::Finish => add_repeats(cases),
            step => step,
        }
    }

    fn is_adaptive(&self) -> bool {
        true
    }
}

/// All variants of a load repeat together, because they are compared repeat by repeat.
fn add_repeats(cases: &[CaseProgress]) -> NextStep {
    let can_repeat = |case: &&CaseProgress| case.needs_more_repeats && case.load.repeats < case.load.max_repeats();
    let loads: Vec<usize> = cases.iter().filter(can_repeat).map(|case| case.load_index).collect();
    let case_indices: Vec<usize> = (0..cases.len()).filter(|&index| loads.contains(&cases[index].load_index)).collect();
    if case_indices.is_empty() { NextStep::Finish } else { NextStep::AddRepeat { case_indices } }
}
