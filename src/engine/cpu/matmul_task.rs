//! One task of a matmul: some panels of one matrix, against all the rows that meet that matrix.

use std::{mem::MaybeUninit, ops::Range};

use super::{
    activations::ActivationView,
    epilogue::MatmulOutput,
    pack::PackedMatrix,
    simd::Simd,
    tile::{self, PanelFloat},
};

/// The largest number of rows whose sums a task keeps at a time.
const MAX_BLOCK_ROWS: usize = 132;
/// A matmul of one row takes this many panels at a time. That gives it enough sums to hide the latency of a multiply,
/// and enough reads under way to keep the memory busy.
pub(super) const SINGLE_ROW_PANELS: usize = 4;
/// How far ahead each of those panels is prefetched.
pub(super) const PREFETCH_BYTES: usize = 1024;

/// A task writes only the output columns of its own panels.
pub(super) struct MatmulTask<'a> {
    pub matrix: &'a PackedMatrix,
    /// The bytes of all the matrix's panels.
    pub weights: &'a [u8],
    /// The task's panels, counted from the matrix's first.
    pub panels: Range<usize>,
    pub depth: usize,
    pub rows: usize,
    pub input: ActivationView<'a>,
    pub output: MatmulOutput<'a>,
}

/// A piece of a task: several input rows against one panel, or one row against `SINGLE_ROW_PANELS` panels.
#[derive(Clone, Copy)]
pub(super) struct MatmulBlock<S> {
    /// The sums so far: `[rows, panels]`.
    pub sums: *mut [S; 2],
    pub first_row: usize,
    pub rows: usize,
    pub panels: usize,
    /// The start of the first panel.
    pub weights: *const u8,
    /// The distance between two of the block's panels, in bytes.
    pub panel_stride: usize,
}

/// A way to add a block's products to its sums. Each is compiled as a kernel of its own, which keeps builds short.
pub(super) trait MatmulStrategy<S> {
    /// # Safety
    /// The conditions of `MatmulTask::run` hold, and the block is one of the task's, with initialized sums.
    unsafe fn accumulate(&self, task: &MatmulTask, block: MatmulBlock<S>);
}

impl<S> MatmulBlock<S> {
    /// Returns the start of each of the block's `PANELS` panels.
    #[inline(always)]
    pub fn panel_starts<const PANELS: usize>(&self) -> [*const u8; PANELS] {
        std::array::from_fn(|panel| self.weights.wrapping_add(panel * self.panel_stride))
    }
}

impl MatmulTask<'_> {
    /// Computes the task's panels for all rows.
    ///
    /// # Safety
    /// The op has passed `Program::validate`, so its buffers are distinct and have the same kind of rows, the input is
    /// as wide as the weight is deep, and the output and the gate have a column for each of the weight's outputs. The
    /// views have `rows` rows, and no other task has the same panels and rows. The matrix was packed for `S`, whose
    /// instruction set the CPU has, and the strategy is for its format and for this number of rows.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, strategy: &impl MatmulStrategy<S>) {
        // For one row, the panels are cut into `SINGLE_ROW_PANELS` stretches that are read side by side, so that each
        // prefetch runs on into the next panel of its stretch. The panels that are left over come last, one at a time.
        let panels_per_stretch = if self.rows == 1 { self.panels.len() / SINGLE_ROW_PANELS } else { 0 };
        let block_count = self.panels.len() - panels_per_stretch * (SINGLE_ROW_PANELS - 1);
        let mut sums = MaybeUninit::<[[S; 2]; MAX_BLOCK_ROWS]>::uninit();

        for first_row in (0..self.rows).step_by(MAX_BLOCK_ROWS) {
            for index in 0..block_count {
                let is_in_stretch = index < panels_per_stretch;
                let first_panel =
                    if is_in_stretch { self.panels.start + index } else { self.panels.end - (block_count - index) };
                let block = MatmulBlock::<S> {
                    sums: sums.as_mut_ptr().cast(),
                    first_row,
                    rows: MAX_BLOCK_ROWS.min(self.rows - first_row),
                    panels: if is_in_stretch { SINGLE_ROW_PANELS } else { 1 },
                    weights: self.weights[first_panel * self.matrix.panel_bytes..].as_ptr(),
                    panel_stride: panels_per_stretch * self.matrix.panel_bytes,
                };
                // SAFETY: the block's panels are the task's. Each sum is written before it is read.
                unsafe {
                    for slot in 0..block.panels {
                        let bias = self.bias::<S>(first_panel + slot * panels_per_stretch);
                        for row in 0..block.rows {
                            block.sums.add(row * block.panels + slot).write(bias);
                        }
                    }
                    strategy.accumulate(self, block);
                    for slot in 0..block.panels {
                        let panel_of_op = self.matrix.panels.start + first_panel + slot * panels_per_stretch;
                        for row in 0..block.rows {
                            self.output.store(*block.sums.add(row * block.panels + slot), first_row + row, panel_of_op);
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    /// The conditions of `run` hold, and the matrix has this panel.
    #[inline(always)]
    unsafe fn bias<S: Simd>(&self, panel: usize) -> [S; 2] {
        unsafe {
            match &self.matrix.bias {
                Some(bias) => tile::F32::load(bias.as_ptr().add(panel * 2 * S::LANES).cast()),
                None => [S::splat(0.0); 2],
            }
        }
    }
}
