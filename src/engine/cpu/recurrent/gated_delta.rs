//! The CPU kernel for the gated delta rule.

use super::state::RecurrentStateView;
use crate::engine::{
    cpu::{
        activations::ActivationView,
        simd::{Simd, SimdKernel, dot},
    },
    program::{DeltaHeads, GatedDelta, L2_NORM_EPSILON, Step},
};

/// Runs a `GatedDelta` op. A task takes one value head through all the tokens of one span.
///
/// The layout of the state is `[head, block of columns, key, column]`, with the blocks of `update_blocks`.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, have the widths that its heads imply, and have a row for every token. `StepValidator::validate` ensures
/// that each row belongs to one span, and that a slot which is written has no other writer, and no reader but the span
/// whose `to` it is.
pub(in crate::engine::cpu) struct GatedDeltaKernel<'a> {
    pub op: &'a GatedDelta,
    pub views: &'a [ActivationView<'a>],
    pub state: RecurrentStateView<'a>,
    pub step: &'a Step,
}

impl SimdKernel for GatedDeltaKernel<'_> {
    fn task_count(&self) -> usize {
        self.step.spans.len() * self.op.heads.value_count
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, state, .. } = self;
        let DeltaHeads { value_count, key_size, value_size, .. } = op.heads;
        let span = &self.step.spans[task / value_count];
        let head = task % value_count;
        let query_start = op.heads.key_head(head) * key_size;
        let key_start = op.heads.key_width() + query_start;
        let value_start = 2 * op.heads.key_width() + head * value_size;
        let output_columns = head * value_size..(head + 1) * value_size;
        let state_range = output_columns.start * key_size..output_columns.end * key_size;

        // SAFETY: by the kernel's conditions, the columns exist, and only this task uses this head of the span's output
        // rows and of the slots that the span writes.
        unsafe {
            let matrix = state.begin_update(&span.slots, &state_range);
            for row in span.rows.clone() {
                let qkv = views[op.qkv].slice(row, &(0..op.heads.qkv_width()));
                let query = &qkv[query_start..][..key_size];
                let key = &qkv[key_start..][..key_size];
                let time_step = views[op.time_step].slice(row, &(0..value_count))[head];
                let inputs = HeadInputs {
                    query,
                    key,
                    value: &qkv[value_start..][..value_size],
                    query_scale: ((dot::<S>(query, query) + L2_NORM_EPSILON) * key_size as f32).sqrt().recip(),
                    key_scale: (dot::<S>(key, key) + L2_NORM_EPSILON).sqrt().recip(),
                    decay: (op.decay_rates[head] * softplus(time_step)).exp(),
                    learning_rate: views[op.learning_rate].slice(row, &(0..value_count))[head],
                };

                let output = views[op.output].slice_mut(row, &output_columns);
                let mut next_column = 0;
                inputs.update_blocks::<32>(matrix, output, &mut next_column);
                inputs.update_blocks::<4>(matrix, output, &mut next_column);

                if let Some(slot) = span.slots.snapshot_after(row) {
                    state.save(slot, &state_range, matrix);
                }
            }
        }
    }
}

/// Returns `ln(1 + exp(x))`, in a form that cannot overflow.
#[inline(always)]
fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// The inputs of one head for one token. The query and the key have yet to be multiplied by their scales.
struct HeadInputs<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    query_scale: f32,
    key_scale: f32,
    decay: f32,
    learning_rate: f32,
}

impl HeadInputs<'_> {
    /// Updates the state and computes the output, from `next_column` on, for as long as `N` columns are left.
    ///
    /// The columns of the state do not affect each other, so this takes `N` at a time and keeps their sums in registers.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
    fn update_blocks<const N: usize>(&self, matrix: &mut [f32], output: &mut [f32], next_column: &mut usize) {
        let key_size = self.key.len();
        while let Some(value) = self.value[*next_column..].first_chunk::<N>() {
            let (block, _) = matrix[*next_column * key_size..][..N * key_size].as_chunks_mut::<N>();

            let mut recalled = [0.0; N];
            for (state, key) in block.iter().zip(self.key) {
                for column in 0..N {
                    recalled[column] += state[column] * key;
                }
            }
            let mut change = [0.0; N];
            for column in 0..N {
                let error = value[column] - recalled[column] * (self.decay * self.key_scale);
                change[column] = error * (self.learning_rate * self.key_scale);
            }

            let mut sums = [0.0; N];
            for ((state, &key), &query) in block.iter_mut().zip(self.key).zip(self.query) {
                for column in 0..N {
                    state[column] = state[column] * self.decay + change[column] * key;
                    sums[column] += state[column] * query;
                }
            }
            for (out, sum) in output[*next_column..].iter_mut().zip(sums) {
                *out = sum * self.query_scale;
            }
            *next_column += N;
        }
    }
}
