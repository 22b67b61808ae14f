//! RMS and layer normalization.

use super::{
    memory::ActivationView,
    simd::{Simd, SimdKernel},
};
use crate::engine::program::Norm;

/// Rows in one task.
const ROWS: usize = 16;

/// Safe to run where `input` has the rows of `sources`, `output` is another buffer with one row
/// for each, and both are as wide as the weight.
pub(super) struct Normalize<'a> {
    pub op: &'a Norm,
    pub input: ActivationView,
    pub output: ActivationView,
    pub sources: &'a [usize],
}

impl Normalize<'_> {
    pub fn tasks(&self) -> usize {
        self.sources.len().div_ceil(ROWS)
    }
}

impl SimdKernel for Normalize<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let (Norm { weight, bias, epsilon, .. }, all) = (self.op, 0..self.op.weight.len());
        for (row, &source) in self.sources.iter().enumerate().skip(task * ROWS).take(ROWS) {
            // SAFETY: the output row is this task's own.
            unsafe {
                normalize::<S>(
                    self.input.part(source, &all),
                    self.output.part_mut(row, &all),
                    weight,
                    bias.as_deref(),
                    *epsilon,
                )
            }
        }
    }
}

/// With a bias, the mean is taken out first.
///
/// # Safety
/// The CPU has the instruction set.
#[inline(always)]
pub(super) unsafe fn normalize<S: Simd>(
    input: &[f32],
    output: &mut [f32],
    weight: &[f32],
    bias: Option<&[f32]>,
    epsilon: f32,
) {
    let (count, mut mean) = (input.len() as f32, 0.0);
    if bias.is_some() {
        output.fill(1.0);
        mean = unsafe { dot::<S>(input, output) } / count;
    }
    for (out, value) in output.iter_mut().zip(input) {
        *out = value - mean;
    }
    let scale = (unsafe { dot::<S>(output, output) } / count + epsilon).sqrt().recip();
    for (out, weight) in output.iter_mut().zip(weight) {
        *out = *out * scale * weight;
    }
    for (out, bias) in output.iter_mut().zip(bias.unwrap_or_default()) {
        *out += bias;
    }
}

/// # Safety
/// The CPU has the instruction set.
#[inline(always)]
pub(super) unsafe fn dot<S: Simd>(one: &[f32], other: &[f32]) -> f32 {
    let (mut ones, mut others) = (one.chunks_exact(S::LANES), other[..one.len()].chunks_exact(S::LANES));
    // SAFETY: each chunk is a whole vector.
    let mut total = unsafe {
        let mut sums = S::splat(0.0);
        for (one, other) in (&mut ones).zip(&mut others) {
            sums = S::load(one.as_ptr()).mul_add(S::load(other.as_ptr()), sums);
        }
        sums.sum()
    };
    for (one, other) in ones.remainder().iter().zip(others.remainder()) {
        total += one * other;
    }
    total
}
