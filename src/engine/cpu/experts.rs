//! Chooses each token's experts, and has the CPU kernels that copy rows to the experts and add up their results.

use std::ops::Range;

use super::{
    activations::ActivationView,
    simd::{Simd, SimdKernel},
};
use crate::engine::program::{RouterSoftmax, Routing};

const TOKENS_PER_TASK: usize = 2;

/// One of the experts that a token chose.
struct Choice {
    expert: usize,
    weight: f32,
    /// The routed row that the token has for this expert.
    row: usize,
}

/// The outcome of a `Route` op. Each routed row belongs to exactly one choice.
#[derive(Default)]
pub(super) struct Routes {
    per_token: usize,
    /// The layout is `[token, per_token]`.
    choices: Vec<Choice>,
    /// The routed rows of each expert.
    expert_rows: Vec<Range<usize>>,
}

impl Routes {
    /// Routes the tokens, each of which has a logit for every expert.
    pub fn new<'a>(logits: impl Iterator<Item = &'a [f32]>, routing: Routing, softmax: RouterSoftmax) -> Self {
        let mut choices: Vec<Choice> = logits.flat_map(|logits| choose(logits, routing.per_token, softmax)).collect();

        let mut row_counts = vec![0; routing.experts];
        for choice in &choices {
            row_counts[choice.expert] += 1;
        }
        let mut expert_rows = Vec::with_capacity(routing.experts);
        let mut first_row = 0;
        for count in row_counts {
            expert_rows.push(first_row..first_row);
            first_row += count;
        }
        for choice in &mut choices {
            let rows = &mut expert_rows[choice.expert];
            choice.row = rows.end;
            rows.end += 1;
        }
        Self { per_token: routing.per_token, choices, expert_rows }
    }

    /// Returns each expert that some token chose, with its routed rows.
    pub fn chosen_experts(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.expert_rows.iter().cloned().enumerate().filter(|(_, rows)| !rows.is_empty())
    }

    fn task_count(&self) -> usize {
        self.choices.len().div_ceil(self.per_token * TOKENS_PER_TASK)
    }

    /// Returns each of a task's tokens, with its choices.
    fn task_tokens(&self, task: usize) -> impl Iterator<Item = (usize, &[Choice])> {
        self.choices.chunks(self.per_token).enumerate().skip(task * TOKENS_PER_TASK).take(TOKENS_PER_TASK)
    }
}

/// Returns one token's choices, best first and without their rows.
fn choose(logits: &[f32], count: usize, softmax: RouterSoftmax) -> Vec<Choice> {
    // The order is total, so that a token whose logits are NaN still gets distinct experts.
    let best_first = |left: &usize, right: &usize| logits[*right].total_cmp(&logits[*left]).then(left.cmp(right));
    let mut experts: Vec<usize> = (0..logits.len()).collect();
    experts.select_nth_unstable_by(count - 1, best_first);
    experts[..count].sort_unstable_by(best_first);

    let largest = logits[experts[0]];
    let term = |expert: usize| (logits[expert] - largest).exp();
    let summed_experts = match softmax {
        RouterSoftmax::AllExperts => &experts[..],
        RouterSoftmax::ChosenExperts => &experts[..count],
    };
    let sum: f32 = summed_experts.iter().copied().map(term).sum();
    experts[..count].iter().map(|&expert| Choice { expert, weight: term(expert) / sum, row: 0 }).collect()
}

/// Copies each token's row to its routed rows, which completes a `Route` op.
///
/// # Safety
/// The views are those of the op's input and output. `Program::validate` ensures that they are distinct and equally
/// wide, and that they have a row for each token and for each choice. `routes` are those of the current step.
pub(super) struct ScatterKernel<'a> {
    pub routes: &'a Routes,
    pub input: ActivationView<'a>,
    pub output: ActivationView<'a>,
}

impl SimdKernel for ScatterKernel<'_> {
    fn task_count(&self) -> usize {
        self.routes.task_count()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let columns = 0..self.input.width;
        for (token, choices) in self.routes.task_tokens(task) {
            for choice in choices {
                // SAFETY: both rows exist by the kernel's conditions, and no other choice has this routed row.
                unsafe {
                    self.output.slice_mut(choice.row, &columns).copy_from_slice(self.input.slice(token, &columns))
                };
            }
        }
    }
}

/// Runs a `Combine` op.
///
/// # Safety
/// The views are those of the op's buffers. `Program::validate` ensures that they are distinct and equally wide, and
/// that they have a row for each choice and for each token. `routes` are those of the current step.
pub(super) struct CombineKernel<'a> {
    pub routes: &'a Routes,
    pub input: ActivationView<'a>,
    pub output: ActivationView<'a>,
}

impl SimdKernel for CombineKernel<'_> {
    fn task_count(&self) -> usize {
        self.routes.task_count()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let columns = 0..self.input.width;
        for (token, choices) in self.routes.task_tokens(task) {
            // SAFETY: the row exists by the kernel's conditions, and only this task uses it.
            let sums = unsafe { self.output.slice_mut(token, &columns) };
            for choice in choices {
                // SAFETY: the row exists likewise, and no task writes the input.
                let values = unsafe { self.input.slice(choice.row, &columns) };
                for (sum, value) in sums.iter_mut().zip(values) {
                    *sum += choice.weight * value;
                }
            }
        }
    }
}
