//! The schedule of a fixed list of loads, each of which is applied to every variant.

use super::interface::{NewCase, NextStep, RunSchedule, next_pending_repeat};
use crate::{run::case_progress::CaseProgress, spec::Pace};

pub(super) struct ListSchedule {
    pub paces: Vec<Pace>,
    pub variant_count: usize,
}

impl RunSchedule for ListSchedule {
    fn next_step(&self, cases: &[CaseProgress]) -> NextStep {
        if !cases.is_empty() {
            return next_pending_repeat(cases).unwrap_or(NextStep::Finish);
        }
        let mut new_cases = Vec::new();
        for (load_index, &pace) in self.paces.iter().enumerate() {
            for variant_index in 0..self.variant_count {
                new_cases.push(NewCase { load_index, variant_index, pace });
            }
        }
        NextStep::AddCases(new_cases)
    }

    fn is_adaptive(&self) -> bool {
        false
    }
}
