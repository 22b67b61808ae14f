//! Rounds the input of a matmul to integers of 8 or 16 bits, with a scale for each run of 32 values.

use std::{io, ops::Range};

use super::{
    activations::ActivationView,
    memory::{SharedMutPtr, TaskMemory},
    quantized_panel::{HALF_RUN_SIZE, QUADS_PER_RUN},
    simd::{IntegerKernel, IntegerSimd},
    tile::split_evenly,
};
use crate::engine::weights::RUN_SIZE;

/// Fewer runs than this take less time than handing them to another thread.
const MIN_RUNS_PER_TASK: usize = 128;
/// A run's largest magnitude counts as at least this, so that its scale times a weight's is a normal number.
const MIN_MAGNITUDE: f32 = 1e-18;

/// One run of one input row.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct InputRun {
    /// The integers of each quad, as `IntegerSimd::arrange_inputs` packs them.
    pub quads: [[u32; 2]; QUADS_PER_RUN],
    /// An input is its integer times this.
    pub scale: f32,
    /// The sum of the rounded inputs, which the offset of the weights multiplies.
    pub sum: f32,
    pub half_sums: [f32; 2],
}

/// Room for the rounded input of any one matmul.
pub(super) struct IntegerInputMemory(TaskMemory);

impl IntegerInputMemory {
    pub fn new(runs: usize) -> io::Result<Self> {
        Ok(Self(TaskMemory::zeroed(runs, size_of::<InputRun>())?))
    }

    /// Returns a view for `rows` rows of `width` values. It panics if there is no room for them.
    pub fn view(&mut self, rows: usize, width: usize) -> IntegerInput<'_> {
        let runs_per_row = width.div_ceil(RUN_SIZE);
        assert!(rows * runs_per_row * size_of::<InputRun>() <= self.0.bytes().len());
        IntegerInput { start: self.0.share(), runs_per_row }
    }
}

/// The rounded rows of one matmul. The rows that meet the same weights lie together as `[run, row]`, which is the order
/// in which a tile reads them.
#[derive(Clone, Copy)]
pub(super) struct IntegerInput<'a> {
    start: SharedMutPtr<'a, InputRun>,
    runs_per_row: usize,
}

impl IntegerInput<'_> {
    /// Returns the first run of a group of rows.
    #[inline(always)]
    pub fn group(&self, rows: &Range<usize>) -> *mut InputRun {
        self.start.element(rows.start * self.runs_per_row)
    }
}

/// Fills an `IntegerInput`.
///
/// # Safety
/// `row_groups` follow each other from row 0 on, and both views have those rows and the same width.
pub(super) struct RoundInputKernel<'a> {
    pub input: ActivationView<'a>,
    pub output: IntegerInput<'a>,
    pub row_groups: &'a [Range<usize>],
}

impl RoundInputKernel<'_> {
    fn rows(&self) -> usize {
        self.row_groups.last().map_or(0, |rows| rows.end)
    }
}

impl IntegerKernel for RoundInputKernel<'_> {
    fn task_count(&self) -> usize {
        (self.rows() * self.output.runs_per_row).div_ceil(MIN_RUNS_PER_TASK).min(self.rows())
    }

    #[inline(always)]
    unsafe fn run<S: IntegerSimd>(&self, task: usize) {
        for row in split_evenly(self.rows(), self.task_count(), task) {
            let rows = &self.row_groups[self.row_groups.partition_point(|rows| rows.end <= row)];
            // SAFETY: the input has this row.
            let runs = unsafe { self.input.runs(row) };
            for run in 0..self.output.runs_per_row {
                // SAFETY: the output has this row's runs, and only this task writes them.
                unsafe {
                    let rounded = round_run::<S>(runs.get(run));
                    self.output.group(rows).add(run * rows.len() + row - rows.start).write(rounded);
                }
            }
        }
    }
}

/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn round_run<S: IntegerSimd>(values: &[f32; RUN_SIZE]) -> InputRun {
    // Adding 1.5 * 2^23 rounds a value to an integer, and leaves that integer in the low bits.
    const ROUNDING_BIAS: f32 = 12_582_912.0;
    const WITHOUT_SIGN: u32 = !(1 << 31);
    unsafe {
        let mut magnitudes = S::splat(MIN_MAGNITUDE);
        for offset in (0..RUN_SIZE).step_by(S::LANES) {
            magnitudes = magnitudes.max(S::load(values.as_ptr().add(offset)).bit_field(0, WITHOUT_SIGN));
        }
        let largest = magnitudes.max_lane();
        let scale = largest * S::MAX_INPUT.recip();
        let inverse = S::splat(S::MAX_INPUT / largest);

        // A value that is not finite makes these sums NaN, and through them every result of its row.
        let mut half_sums = [S::splat(0.0); 2];
        let mut integers = [[0i32; 4]; QUADS_PER_RUN];
        for offset in (0..RUN_SIZE).step_by(S::LANES) {
            let biased = S::load(values.as_ptr().add(offset)).mul_add(inverse, S::splat(ROUNDING_BIAS));
            biased.store(integers.as_mut_ptr().cast::<f32>().add(offset));
            let half = offset / HALF_RUN_SIZE;
            half_sums[half] = half_sums[half].add(biased.add(S::splat(-ROUNDING_BIAS)));
        }
        let mut quads = [[0; 2]; QUADS_PER_RUN];
        for quad in 0..QUADS_PER_RUN {
            quads[quad] = S::arrange_inputs(integers[quad]);
        }
        let first_sum = half_sums[0].sum();
        let second_sum = half_sums[1].sum();
        InputRun {
            quads,
            scale,
            sum: (first_sum + second_sum) * scale,
            half_sums: [first_sum * scale, second_sum * scale],
        }
    }
}
