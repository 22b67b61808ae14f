//! The CPU kernel for the causal convolution of linear attention.

use super::state::RecurrentStateView;
use crate::engine::{
    cpu::{
        activations::ActivationView,
        epilogue::sigmoid,
        simd::{MAX_LANES, Simd, SimdKernel},
    },
    program::{CausalConv, Step},
};

const COLUMNS_PER_TASK: usize = 32 * MAX_LANES;

/// Runs a `CausalConv` op. A task takes one block of columns through all the tokens of one span.
///
/// The layout of the state is `[block, past token, column]`, with the oldest token first.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, equally wide and have a row for every token. `StepValidator::validate` ensures that each row belongs to
/// one span, and that a slot which is written has no other writer, and no reader but the span whose `to` it is.
pub(in crate::engine::cpu) struct CausalConvKernel<'a> {
    pub op: &'a CausalConv,
    pub views: &'a [ActivationView<'a>],
    pub state: RecurrentStateView<'a>,
    pub step: &'a Step,
}

impl CausalConvKernel<'_> {
    #[inline(always)]
    fn block_count(&self) -> usize {
        self.views[self.op.output].width.div_ceil(COLUMNS_PER_TASK)
    }
}

impl SimdKernel for CausalConvKernel<'_> {
    fn task_count(&self) -> usize {
        self.step.spans.len() * self.block_count()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, state, .. } = self;
        let span = &self.step.spans[task / self.block_count()];
        let first_column = task % self.block_count() * COLUMNS_PER_TASK;
        let columns = first_column..views[op.output].width.min(first_column + COLUMNS_PER_TASK);
        let width = columns.len();
        let past_tokens = op.taps.len() - 1;
        let state_range = past_tokens * columns.start..past_tokens * columns.end;
        // The sums are padded to whole vectors.
        let mut sums = [0.0; COLUMNS_PER_TASK];

        // SAFETY: by the kernel's conditions, only this task uses these columns of the span's output rows, and this
        // block of the slots that the span writes. `sums` has room for each vector that starts below `width`.
        unsafe {
            let past = state.begin_update(&span.slots, &state_range);
            for row in span.rows.clone() {
                let input = views[op.input].slice(row, &columns);
                sums.fill(0.0);
                for (tap, values) in op.taps.iter().zip(past.chunks_exact(width).chain([input])) {
                    for ((sum, weight), value) in sums.iter_mut().zip(&tap[columns.clone()]).zip(values) {
                        *sum += weight * value;
                    }
                }
                for offset in (0..width).step_by(S::LANES) {
                    let sum = S::load(sums.as_ptr().add(offset));
                    sigmoid(sum).mul(sum).store(sums.as_mut_ptr().add(offset));
                }
                views[op.output].slice_mut(row, &columns).copy_from_slice(&sums[..width]);

                past.copy_within(width.., 0);
                past[(past_tokens - 1) * width..].copy_from_slice(input);
                if let Some(slot) = span.slots.snapshot_after(row) {
                    state.save(slot, &state_range, past);
                }
            }
        }
    }
}
