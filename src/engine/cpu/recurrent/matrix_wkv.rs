//! The CPU kernel for the WKV recurrence of RWKV-5 and later, in which each head's state is a matrix.

use super::state::RecurrentStateView;
use crate::engine::{
    cpu::{
        activations::ActivationView,
        simd::{Simd, SimdKernel},
    },
    program::{Decay, MatrixWkv, Step, UpdateRule},
};

/// Runs the matrix-valued WKV op. A task takes one head through all the tokens of one span.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, equally wide and have a row for every token, and that the heads divide that width.
/// `StepValidator::validate` ensures that each row belongs to one span, and that a slot which is written has no other
/// writer, and no reader but the span whose `to` it is.
pub(in crate::engine::cpu) struct MatrixWkvKernel<'a> {
    pub op: &'a MatrixWkv,
    pub views: &'a [ActivationView<'a>],
    pub state: RecurrentStateView<'a>,
    pub step: &'a Step,
}

impl MatrixWkvKernel<'_> {
    #[inline(always)]
    fn head_count(&self) -> usize {
        self.views[self.op.output].width / self.op.head_size
    }
}

impl SimdKernel for MatrixWkvKernel<'_> {
    fn task_count(&self) -> usize {
        self.step.spans.len() * self.head_count()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, state, .. } = self;
        let span = &self.step.spans[task / self.head_count()];
        let head = task % self.head_count();
        let size = op.head_size;
        let columns = head * size..(head + 1) * size;
        let state_range = head * size * size..(head + 1) * size * size;

        // SAFETY: by the kernel's conditions, only this task uses this head of the span's output rows and of the slots
        // that the span writes.
        unsafe {
            let matrix = state.begin_update(&span.slots, &state_range);
            for row in span.rows.clone() {
                let decay = match &op.decay {
                    Decay::Fixed(decay) => &decay[columns.clone()],
                    Decay::Computed(buffer) => views[*buffer].slice(row, &columns),
                };
                let (removal_key, rate_or_bonus) = match &op.rule {
                    UpdateRule::Bonus(bonus) => (None, &bonus[columns.clone()]),
                    UpdateRule::Delta { removal_key, learning_rate } => {
                        (Some(views[*removal_key].slice(row, &columns)), views[*learning_rate].slice(row, &columns))
                    }
                };
                let inputs = HeadInputs {
                    receptance: views[op.receptance].slice(row, &columns),
                    key: views[op.key].slice(row, &columns),
                    value: views[op.value].slice(row, &columns),
                    decay,
                    removal_key,
                    rate_or_bonus,
                };

                let output = views[op.output].slice_mut(row, &columns);
                let mut next_column = 0;
                inputs.update_columns::<32>(matrix, output, &mut next_column);
                inputs.update_columns::<8>(matrix, output, &mut next_column);
                inputs.update_columns::<1>(matrix, output, &mut next_column);

                if let Some(slot) = span.slots.snapshot_after(row) {
                    state.save(slot, &state_range, matrix);
                }
            }
        }
    }
}

/// The inputs of one head for one token.
struct HeadInputs<'a> {
    receptance: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    decay: &'a [f32],
    /// Only the delta rule has a removal key.
    removal_key: Option<&'a [f32]>,
    /// The learning rate under the delta rule, and otherwise the bonus.
    rate_or_bonus: &'a [f32],
}

impl HeadInputs<'_> {
    /// Updates the state and computes the output, from `next_column` on, for as long as `N` columns are left.
    ///
    /// The columns of the state do not affect each other, so this takes `N` at a time and keeps their sums in registers.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
    fn update_columns<const N: usize>(&self, matrix: &mut [f32], output: &mut [f32], next_column: &mut usize) {
        let size = output.len();
        while let Some(&v) = self.value[*next_column..].first_chunk::<N>() {
            let mut removed = [0.0; N];
            for (state_row, removal) in matrix.chunks_exact(size).zip(self.removal_key.unwrap_or_default()) {
                let state = &state_row[*next_column..][..N];
                for column in 0..N {
                    removed[column] += state[column] * removal;
                }
            }

            let mut sums = [0.0; N];
            for (row, state_row) in matrix.chunks_exact_mut(size).enumerate() {
                let state = &mut state_row[*next_column..][..N];
                let r = self.receptance[row];
                let k = self.key[row];
                let w = self.decay[row];
                let rate_or_bonus = self.rate_or_bonus[row];
                if self.removal_key.is_some() {
                    for column in 0..N {
                        state[column] = state[column] * w + (v[column] * k - removed[column] * rate_or_bonus);
                        sums[column] += state[column] * r;
                    }
                } else {
                    for column in 0..N {
                        sums[column] += (state[column] + v[column] * (k * rate_or_bonus)) * r;
                        state[column] = state[column] * w + v[column] * k;
                    }
                }
            }

            output[*next_column..][..N].copy_from_slice(&sums);
            *next_column += N;
        }
    }
}
