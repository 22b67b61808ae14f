//! Reorders a schedule for variants that cannot be up together, so that their servers are launched seldom.

use super::interface::{NextStep, RunSchedule, variant_order};
use crate::run::case_progress::CaseProgress;

pub(super) struct ByVariantSchedule {
    /// This schedule decides the cases, and would change the variant for each of them.
    pub inner: Box<dyn RunSchedule>,
    pub variant_count: usize,
}

impl RunSchedule for ByVariantSchedule {
    fn next_step(&self, cases: &[CaseProgress]) -> NextStep {
        if self.inner.is_adaptive() {
            return self.next_adaptive_step(cases);
        }
        match self.inner.next_step(cases) {
            NextStep::RunRepeat { case_index } => {
                NextStep::RunRepeat { case_index: next_in_list(cases).unwrap_or(case_index) }
            }
            step => step,
        }
    }

    fn is_adaptive(&self) -> bool {
        self.inner.is_adaptive()
    }
}

impl ByVariantSchedule {
    /// Each variant takes all its steps before the next variant takes any.
    fn next_adaptive_step(&self, cases: &[CaseProgress]) -> NextStep {
        let current_variant = cases.last().map_or(0, |case| case.variant_index);
        for variant_index in current_variant..self.variant_count {
            let first_own = cases.partition_point(|case| case.variant_index < variant_index);
            match self.inner.next_step(&cases[first_own..]) {
                NextStep::RunRepeat { case_index } => {
                    return NextStep::RunRepeat { case_index: first_own + case_index };
                }
                NextStep::AddCases(mut new_cases) => {
                    new_cases.retain(|case| case.variant_index == variant_index);
                    if !new_cases.is_empty() {
                        return NextStep::AddCases(new_cases);
                    }
                }
                NextStep::AddRepeat { .. } | NextStep::Finish => {}
            }
        }
        NextStep::Finish
    }
}

/// Returns the index of the next case of a list. In each repeat, a variant runs all its loads before the next one does.
/// Every other repeat takes the variants backwards, which evens out a drift and needs no launch between two repeats.
fn next_in_list(cases: &[CaseProgress]) -> Option<usize> {
    let pending = cases.iter().enumerate().filter(|(_, case)| !case.has_all_repeats());
    let next = pending.min_by_key(|(_, case)| (case.completed_repeats, variant_order(case), case.load_index));
    next.map(|(index, _)| index)
}
