//! Divides a step's tokens among tasks, for the kernels that compute each token on its own.

use std::ops::Range;

use crate::engine::program::Step;

const TOKENS_PER_TASK: usize = 16;

pub(super) fn task_count(step: &Step) -> usize {
    step.tokens.len().div_ceil(TOKENS_PER_TASK)
}

/// Returns the rows of one task. The rows of different tasks are disjoint.
#[inline(always)]
pub(super) fn task_rows(step: &Step, task: usize) -> Range<usize> {
    task * TOKENS_PER_TASK..step.tokens.len().min((task + 1) * TOKENS_PER_TASK)
}
