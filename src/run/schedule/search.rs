//! The schedule of a search for the highest load that passes the gates.
//!
//! Each variant has a search of its own, and the variants take their steps together.

use super::interface::{NewCase, NextStep, RunSchedule, next_pending_repeat};
use crate::{
    analysis::{Trial, next_level},
    run::case_progress::CaseProgress,
    spec::{Pace, Search},
};

pub(super) struct SearchSchedule {
    pub search: Search,
    /// The pace of each step that the search may take. Its level is replaced by the one that the search chooses.
    pub step_paces: Vec<Pace>,
    pub variant_count: usize,
}

impl RunSchedule for SearchSchedule {
    fn next_step(&self, cases: &[CaseProgress]) -> NextStep {
        if let Some(repeat) = next_pending_repeat(cases) {
            return repeat;
        }
        let step = cases.last().map_or(0, |case| case.load_index + 1);
        let Some(step_pace) = self.step_paces.get(step) else {
            return NextStep::Finish;
        };
        let mut new_cases = Vec::new();
        for variant_index in 0..self.variant_count {
            let own_cases = cases.iter().filter(|case| case.variant_index == variant_index);
            let trials: Vec<Trial> = own_cases.filter_map(|case| case.trial).collect();
            if let Some(level) = next_level(&self.search, &trials) {
                let pace = step_pace.with_level(level);
                new_cases.push(NewCase { load_index: step, variant_index, pace });
            }
        }
        if new_cases.is_empty() { NextStep::Finish } else { NextStep::AddCases(new_cases) }
    }

    fn is_adaptive(&self) -> bool {
        true
    }
}
