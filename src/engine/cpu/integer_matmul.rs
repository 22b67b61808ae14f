//! The ways to run a task of a quantized matmul with integer dot products.
//!
//! One row decodes the weights in registers as it streams them. Several rows share each decoded run.

use std::{hint::black_box, mem::MaybeUninit};

use super::{
    integer_input::InputRun,
    integer_tile::{self, DecodedRun},
    matmul_task::{MatmulBlock, MatmulStrategy, MatmulTask, PREFETCH_BYTES},
    quantized_panel::{CodeType, QuantizedPanel, Run, with_code_type},
    simd::{InputWidth, IntegerKernel, IntegerSimd, Isa},
    tile::with_const_rows,
};
use crate::engine::weights::{RUN_SIZE, WeightFormat};

/// Returns what the inputs of such weights are rounded to, or `None` if the instruction set has no kernel for them.
///
/// Only GGUF's formats of 4 bits gain speed from inputs of 8 bits on every CPU, and their own error is many times what
/// that adds.
pub(super) fn input_width(format: WeightFormat, is_sensitive: bool, isa: Isa) -> Option<InputWidth> {
    match format {
        WeightFormat::Float(_) => None,
        WeightFormat::Nf4 => isa.has_integer_lookup().then_some(InputWidth::Bits16),
        _ if !isa.has_integer_kernels() => None,
        WeightFormat::Block(block_type) if block_type.layout.code_bits == 4 && !is_sensitive => Some(InputWidth::Bits8),
        WeightFormat::Int8 | WeightFormat::Block(_) => Some(InputWidth::Bits16),
    }
}

/// Chooses the strategy for the number of rows, and runs the task.
///
/// # Safety
/// The conditions of `MatmulTask::run` hold for `isa`, apart from the one on the strategy. `input_width` gave `width`,
/// and `inputs` are the task's rows, rounded to it with `isa`.
pub(super) unsafe fn run_task(task: &MatmulTask, inputs: *const InputRun, width: InputWidth, isa: Isa) {
    let panel = task.matrix.quantized.as_ref().expect("an integer matmul has quantized weights");
    // SAFETY: each strategy gets its number of rows, and the panel's own type of code.
    unsafe {
        match task.rows {
            1 => {
                with_code_type!(panel, code_type => isa.run_integer(&SingleRow { task, panel, inputs, code_type }, width, 0))
            }
            _ => isa.run_integer(&SeveralRows { task, panel, inputs }, width, 0),
        }
    }
}

struct SingleRow<'a, C> {
    task: &'a MatmulTask<'a>,
    panel: &'a QuantizedPanel,
    inputs: *const InputRun,
    code_type: C,
}

struct SeveralRows<'a> {
    task: &'a MatmulTask<'a>,
    panel: &'a QuantizedPanel,
    /// The layout is `[run, row]`.
    inputs: *const InputRun,
}

impl<C: CodeType> IntegerKernel for SingleRow<'_, C> {
    fn task_count(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn run<S: IntegerSimd>(&self, _task: usize) {
        // This spares the compiler the kernels that are never run.
        assert!(const { S::WORDS == 2 || C::BITS == 4 && !C::IS_NF4 });
        unsafe { self.task.run::<S>(self) }
    }
}

impl IntegerKernel for SeveralRows<'_> {
    fn task_count(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn run<S: IntegerSimd>(&self, _task: usize) {
        unsafe { self.task.run::<S>(self) }
    }
}

impl<S: IntegerSimd, C: CodeType> MatmulStrategy<S> for SingleRow<'_, C> {
    #[inline(always)]
    unsafe fn accumulate(&self, task: &MatmulTask, block: MatmulBlock<S>) {
        // A copy cannot change when the sums are stored, so its fields are read only once.
        let layout = *self.panel;
        let has_two_groups = layout.has_two_groups_per_run();
        for index in 0..task.depth.div_ceil(RUN_SIZE) {
            for panel in 0..block.panels {
                // SAFETY: the panel and the input have this run.
                unsafe {
                    let start = block.weights.add(panel * block.panel_stride);
                    let run = Run::at::<S>(self.code_type, &layout, start, index * RUN_SIZE, PREFETCH_BYTES);
                    integer_tile::accumulate_run::<S, 1>(
                        block.sums.add(panel),
                        self.inputs.add(index),
                        run,
                        has_two_groups,
                    );
                }
            }
        }
    }
}

impl<S: IntegerSimd> MatmulStrategy<S> for SeveralRows<'_> {
    #[inline(always)]
    unsafe fn accumulate(&self, task: &MatmulTask, block: MatmulBlock<S>) {
        let has_two_groups = self.panel.has_two_groups_per_run();
        let mut decoded_memory = MaybeUninit::<DecodedRun<S>>::uninit();
        // If the compiler knew this address, it would try to keep a whole run in registers.
        let decoded = black_box(decoded_memory.as_mut_ptr());

        for index in 0..task.depth.div_ceil(RUN_SIZE) {
            // SAFETY: the panel and every input row have this run, and it is decoded before the tiles read it.
            unsafe {
                with_code_type!(self.panel, code_type => {
                    let run = Run::at::<S>(code_type, self.panel, block.weights, index * RUN_SIZE, 2 * PREFETCH_BYTES);
                    DecodedRun::write(decoded, run, has_two_groups)
                });
                let inputs = self.inputs.add(index * task.rows + block.first_row);
                for row in (0..block.rows).step_by(S::MAX_INTEGER_TILE_ROWS) {
                    with_const_rows!(S::MAX_INTEGER_TILE_ROWS.min(block.rows - row), S::MAX_INTEGER_TILE_ROWS, ROWS => {
                        integer_tile::accumulate_run::<S, ROWS>(block.sums.add(row), inputs.add(row), &*decoded, has_two_groups)
                    });
                }
            }
        }
    }
}
