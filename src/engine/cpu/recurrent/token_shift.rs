//! The CPU kernel for RWKV's token shift, which mixes each token's input with the previous token's.

use half::{f16, slice::HalfFloatSliceExt};

use super::{row_tasks, state::RecurrentStateView};
use crate::engine::{
    config::Precision,
    cpu::{
        activations::ActivationView,
        simd::{Simd, SimdKernel},
    },
    program::{Step, TokenShift},
};

/// Runs a token shift op.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, equally wide and have a row for every token. `StepValidator::validate` ensures that each row belongs to
/// one span, and that a slot which is written has no other writer, and no reader but the span whose `to` it is.
pub(in crate::engine::cpu) struct TokenShiftKernel<'a> {
    pub op: &'a TokenShift,
    pub views: &'a [ActivationView<'a>],
    pub state: RecurrentStateView<'a>,
    pub step: &'a Step,
    /// At `Fp16` the outputs, which are the inputs of the matmuls, are rounded to f16.
    pub precision: Precision,
}

impl SimdKernel for TokenShiftKernel<'_> {
    fn task_count(&self) -> usize {
        row_tasks::task_count(self.step)
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, state, .. } = self;
        let input = &views[op.input];
        let columns = 0..input.width;
        let task_rows = row_tasks::task_rows(self.step, task);
        let mut as_f16 = vec![f16::ZERO; input.width];

        for span in &self.step.spans {
            for row in span.rows.start.max(task_rows.start)..span.rows.end.min(task_rows.end) {
                // SAFETY: no task writes the input, and only this task writes this row of the outputs and this row's
                // snapshot. Only the task of a span's first token uses its `from` and `to` slots, and it has finished
                // reading the one before it writes the other.
                unsafe {
                    let is_first = row == span.rows.start;
                    let previous =
                        if is_first { state.range_ptr(span.slots.from, &columns) } else { input.row_ptr(row - 1) };
                    let previous = std::slice::from_raw_parts(previous, columns.len());
                    let current = input.slice(row, &columns);

                    for (index, &output) in op.outputs.iter().enumerate() {
                        // The output holds the mix weights until the loop below replaces them with the results.
                        let output = views[output].slice_mut(row, &columns);
                        if let Some(mix_weights) = op.mix_weights.get(index) {
                            output.copy_from_slice(mix_weights);
                        }
                        for ((out, current), previous) in output.iter_mut().zip(current).zip(previous) {
                            *out = current + (previous - current) * *out;
                        }
                        if self.precision == Precision::Fp16 {
                            as_f16.convert_from_f32_slice(output);
                            as_f16.convert_to_f32_slice(output);
                        }
                    }

                    if op.updates_state {
                        if let Some(slot) = span.slots.snapshot_after(row) {
                            state.save(slot, &columns, current);
                        }
                        if is_first {
                            state.save(span.slots.to, &columns, input.slice(span.rows.end - 1, &columns));
                        }
                    }
                }
            }
        }
    }
}
