//! The schedule of a rising list of loads, which each variant follows until one of them saturates it.
//!
//! A load runs all its repeats before the next one starts, since they decide whether there is a next one.

use super::interface::{NewCase, NextStep, RunSchedule, next_pending_repeat};
use crate::{run::case_progress::CaseProgress, spec::Pace};

pub(super) struct UntilSaturatedSchedule {
    pub paces: Vec<Pace>,
    pub variant_count: usize,
}

impl RunSchedule for UntilSaturatedSchedule {
    fn next_step(&self, cases: &[CaseProgress]) -> NextStep {
        if let Some(repeat) = next_pending_repeat(cases) {
            return repeat;
        }
        let load_index = cases.last().map_or(0, |case| case.load_index + 1);
        let Some(&pace) = self.paces.get(load_index) else { return NextStep::Finish };
        let mut new_cases = Vec::new();
        for variant_index in 0..self.variant_count {
            let is_saturated =
                cases.iter().any(|case| case.variant_index == variant_index && case.saturation.is_some());
            if !is_saturated {
                new_cases.push(NewCase { load_index, variant_index, pace });
            }
        }
        if new_cases.is_empty() { NextStep::Finish } else { NextStep::AddCases(new_cases) }
    }

    fn is_adaptive(&self) -> bool {
        true
    }
}
