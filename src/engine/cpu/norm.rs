//! RMS normalization.

use super::{
    memory::View,
    simd::{Kernel, Simd},
};

/// Rows in one task.
const ROWS: usize = 16;

/// Safe to run where `input` has the rows of `sources`, `output` is another buffer with one row
/// for each, and both are as wide as the weight.
pub(super) struct Normalize<'a> {
    pub input: View,
    pub output: View,
    pub sources: &'a [usize],
    pub weight: &'a [f32],
    pub epsilon: f32,
}

impl Normalize<'_> {
    pub fn tasks(&self) -> usize {
        self.sources.len().div_ceil(ROWS)
    }
}

impl Kernel for Normalize<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let width = self.weight.len();
        for (row, &source) in self.sources.iter().enumerate().skip(task * ROWS).take(ROWS) {
            // SAFETY: the output row is this task's own.
            unsafe {
                let input = std::slice::from_raw_parts(self.input.row(source), width);
                let output = std::slice::from_raw_parts_mut(self.output.row(row), width);
                let mut squares = S::splat(0.0);
                let mut vectors = input.chunks_exact(S::LANES);
                for vector in &mut vectors {
                    let values = S::load(vector.as_ptr());
                    squares = values.mul_add(values, squares);
                }
                let total = squares.sum() + vectors.remainder().iter().map(|value| value * value).sum::<f32>();
                let scale = (total / width as f32 + self.epsilon).sqrt().recip();
                for ((out, value), weight) in output.iter_mut().zip(input).zip(self.weight) {
                    *out = value * scale * weight;
                }
            }
        }
    }
}
