//! The interface between the runner and a schedule, and the order of repeats that all schedules share.

use crate::{run::case_progress::CaseProgress, spec::Pace};

/// A pure function from the results so far to the next step of a run. It has no state, and does no I/O.
pub(in crate::run) trait RunSchedule {
    /// `cases` are the cases that earlier steps have added, in that order.
    fn next_step(&self, cases: &[CaseProgress]) -> NextStep;

    /// Returns whether the steps depend on results. Shards refuse such a schedule, since each sees only its own.
    fn is_adaptive(&self) -> bool;
}

#[derive(Debug)]
pub(in crate::run) enum NextStep {
    /// These cases join the manifest. They show as unfinished there if the run is cut short.
    AddCases(Vec<NewCase>),
    /// The case at this index runs its next repeat.
    RunRepeat {
        case_index: usize,
    },
    /// Each case at these indices gets one more repeat to run.
    AddRepeat {
        case_indices: Vec<usize>,
    },
    Finish,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::run) struct NewCase {
    /// The position among the spec's loads, which selects the entries. The population is made ahead for all of them.
    pub load_index: usize,
    pub variant_index: usize,
    pub pace: Pace,
}

/// Returns the next repeat of the cases that still lack some.
///
/// Every case runs its first repeat before any runs its second. Every other repeat takes the variants backwards
/// (A B, B A), so that a drift in the machine's speed affects all variants alike.
pub(super) fn next_pending_repeat(cases: &[CaseProgress]) -> Option<NextStep> {
    let pending = cases.iter().enumerate().filter(|(_, case)| !case.has_all_repeats());
    let (case_index, _) =
        pending.min_by_key(|(_, case)| (case.completed_repeats, case.load_index, variant_order(case)))?;
    Some(NextStep::RunRepeat { case_index })
}

/// Returns a number that sorts the variants in the order of the case's next repeat.
pub(super) fn variant_order(case: &CaseProgress) -> usize {
    let is_forwards = case.completed_repeats.is_multiple_of(2);
    if is_forwards { case.variant_index } else { usize::MAX - case.variant_index }
}
