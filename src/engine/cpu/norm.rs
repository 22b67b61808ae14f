//! The CPU kernel for RMS and layer normalization.

use super::{
    activations::ActivationView,
    simd::{Simd, SimdKernel, dot},
};
use crate::engine::program::Norm;

/// Fewer values than this take less time than handing them to another thread.
const MIN_VALUES_PER_TASK: usize = 4096;

fn rows_per_task(op: &Norm) -> usize {
    MIN_VALUES_PER_TASK.div_ceil(op.weight.len())
}

/// Runs a `Norm` op.
///
/// # Safety
/// The views are those of the op's buffers. `Program::validate` ensures that they are distinct and as wide as the
/// weight, and that `input` has a row for every token. `input_rows` are tokens of a validated step, one for each row
/// of `output`.
pub(super) struct NormKernel<'a> {
    pub op: &'a Norm,
    pub input: ActivationView<'a>,
    pub output: ActivationView<'a>,
    /// The row of `input` from which each row of `output` is computed.
    pub input_rows: &'a [usize],
}

impl SimdKernel for NormKernel<'_> {
    fn task_count(&self) -> usize {
        self.input_rows.len().div_ceil(rows_per_task(self.op))
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Norm { weight, bias, epsilon, .. } = self.op;
        let columns = 0..weight.len();
        let rows = self.input_rows.iter().enumerate().skip(task * rows_per_task(self.op)).take(rows_per_task(self.op));
        for (output_row, &input_row) in rows {
            // SAFETY: both rows exist by the kernel's conditions, and only this task writes the output row.
            unsafe {
                let input = self.input.slice(input_row, &columns);
                let output = self.output.slice_mut(output_row, &columns);
                normalize::<S>(input, output, weight, bias.as_deref(), *epsilon);
            }
        }
    }
}

/// Runs an `AddNorm` op.
///
/// # Safety
/// The views are those of the op's buffers. `Program::validate` ensures that they are distinct, as wide as the weight,
/// and have a row for every token. `rows` is the number of tokens in a validated step.
pub(super) struct AddNormKernel<'a> {
    pub op: &'a Norm,
    pub input: ActivationView<'a>,
    pub output: ActivationView<'a>,
    pub rows: usize,
}

impl SimdKernel for AddNormKernel<'_> {
    fn task_count(&self) -> usize {
        self.rows.div_ceil(rows_per_task(self.op))
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Norm { weight, bias, epsilon, .. } = self.op;
        let columns = 0..weight.len();
        let mut normalized = vec![0.0; weight.len()];
        for row in (0..self.rows).skip(task * rows_per_task(self.op)).take(rows_per_task(self.op)) {
            // SAFETY: both buffers have the row by the kernel's conditions, and only this task uses it.
            let output = unsafe {
                normalize::<S>(self.input.slice(row, &columns), &mut normalized, weight, bias.as_deref(), *epsilon);
                self.output.slice_mut(row, &columns)
            };
            for (sum, value) in output.iter_mut().zip(&normalized) {
                *sum += value;
            }
        }
    }
}

/// Writes the RMS norm of `input` to `output` or, with a bias, its layer norm, which subtracts the mean first.
///
/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn normalize<S: Simd>(
    input: &[f32],
    output: &mut [f32],
    weight: &[f32],
    bias: Option<&[f32]>,
    epsilon: f32,
) {
    let count = input.len() as f32;
    let mut mean = 0.0;
    if bias.is_some() {
        // A dot product with ones is a vectorized sum.
        output.fill(1.0);
        mean = unsafe { dot::<S>(input, output) } / count;
    }
    for (out, value) in output.iter_mut().zip(input) {
        *out = value - mean;
    }

    let mean_square = unsafe { dot::<S>(output, output) } / count;
    let scale = (mean_square + epsilon).sqrt().recip();
    for (out, weight) in output.iter_mut().zip(weight) {
        *out = *out * scale * weight;
    }
    for (out, bias) in output.iter_mut().zip(bias.unwrap_or_default()) {
        *out += bias;
    }
}
