//! The CPU kernel for a matmul: it divides the packed panels among tasks, and applies the bias and the epilogue.

use std::{mem::MaybeUninit, ops::Range};

use super::{
    activations::ActivationView,
    launcher::KernelLauncher,
    matmul_strategy::{
        DecodeSlabs, MAX_STREAMED_BLOCK_ROWS, MAX_STREAMED_ROWS, MatmulBlock, MatmulStrategy, SINGLE_ROW_PANELS,
        StreamBlocks, StreamFloats, StreamQuantized,
    },
    pack::{PackedMatrix, PackedWeights},
    quantized_tile::{Int8, Nf4},
    simd::{MAX_LANES, Simd, SimdKernel},
    tile::{self, PanelFloat, split_evenly},
};
use crate::engine::{
    program::{DECAY_BOUND, Epilogue, GELU_CUBIC, GELU_LINEAR, Matmul},
    weights::{DType, WeightFormat},
};

/// The largest number of rows whose sums a task keeps at a time.
const MAX_BLOCK_ROWS: usize = 132;
/// Each thread gets this many tasks, which is enough to even out a thread that is slowed down.
const TASKS_PER_THREAD: usize = 8;

/// Runs one segment of a `Matmul` op. A task writes only the output columns of its own panels.
pub(super) struct MatmulKernel<'a> {
    op: &'a Matmul,
    matrix: &'a PackedMatrix,
    panels: &'a [u8],
    input: ActivationView<'a>,
    output: ActivationView<'a>,
    gate: Option<ActivationView<'a>>,
    rows: usize,
    task_count: usize,
}

/// A matmul together with the strategy that it is compiled for.
struct SpecializedMatmul<'a, M> {
    kernel: &'a MatmulKernel<'a>,
    strategy: M,
}

impl<M: MatmulStrategy> SimdKernel for SpecializedMatmul<'_, M> {
    fn task_count(&self) -> usize {
        self.kernel.task_count
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        unsafe { self.kernel.run_task::<S>(self.strategy, task) }
    }
}

impl<'a> MatmulKernel<'a> {
    /// Prepares one packed segment of the op for these rows. `views` are the views of all the program's buffers.
    pub fn new(
        op: &'a Matmul,
        weights: &'a PackedWeights,
        matrix: &'a PackedMatrix,
        views: &[ActivationView<'a>],
        rows: Range<usize>,
        threads: usize,
    ) -> Self {
        let view = |buffer: usize| views[buffer].skip_rows(rows.start);
        // One row gets fewer and longer tasks, as each task must first get its streams of weights going.
        let task_count = if rows.len() == 1 {
            matrix.row_groups.div_ceil(2).min(threads * TASKS_PER_THREAD / 2)
        } else {
            matrix.row_groups.min(threads * TASKS_PER_THREAD)
        };
        Self {
            op,
            matrix,
            panels: weights.panels(matrix),
            input: view(op.input),
            output: view(op.output),
            gate: op.gate().map(view),
            rows: rows.len(),
            task_count,
        }
    }

    /// Chooses the strategy for the weight's format and the number of rows, and runs the matmul.
    ///
    /// # Safety
    /// The op has passed `Program::validate`, so its buffers are distinct and have the same kind of rows, the input is
    /// as wide as the weight is deep, and the output and the gate have a column for each of the weight's outputs.
    /// The views have `rows` rows, and the weights were packed for the launcher's instruction set.
    pub unsafe fn launch(&self, launcher: &mut KernelLauncher) {
        // SAFETY: each strategy gets a weight of its own format.
        unsafe {
            match self.matrix.format {
                format if self.rows > MAX_STREAMED_ROWS => launcher.launch(&self.specialize(DecodeSlabs(format))),
                WeightFormat::Float(DType::Bf16) => launcher.launch(&self.specialize(StreamFloats(tile::Bf16))),
                WeightFormat::Float(DType::F16) => launcher.launch(&self.specialize(StreamFloats(tile::F16))),
                WeightFormat::Float(DType::F32) => launcher.launch(&self.specialize(StreamFloats(tile::F32))),
                WeightFormat::Int8 => launcher.launch(&self.specialize(StreamQuantized(Int8))),
                WeightFormat::Nf4 => launcher.launch(&self.specialize(StreamQuantized(Nf4))),
                format if self.rows > MAX_STREAMED_BLOCK_ROWS => launcher.launch(&self.specialize(DecodeSlabs(format))),
                WeightFormat::Block(block_type) => match block_type.layout.code_bits {
                    4 => launcher.launch(&self.specialize(StreamBlocks::<4>(block_type))),
                    5 => launcher.launch(&self.specialize(StreamBlocks::<5>(block_type))),
                    6 => launcher.launch(&self.specialize(StreamBlocks::<6>(block_type))),
                    _ => launcher.launch(&self.specialize(StreamBlocks::<8>(block_type))),
                },
            }
        }
    }

    fn specialize<M>(&self, strategy: M) -> SpecializedMatmul<'_, M> {
        SpecializedMatmul { kernel: self, strategy }
    }

    /// Computes the task's panels for all rows.
    ///
    /// # Safety
    /// The conditions of `launch` and of `SimdKernel::run` hold.
    #[inline(always)]
    unsafe fn run_task<S: Simd>(&self, strategy: impl MatmulStrategy, task: usize) {
        let panel_count = self.matrix.row_groups * MAX_LANES / S::LANES;
        let earlier_panels = self.matrix.first_row_group * MAX_LANES / S::LANES;
        let panels_per_block = if self.rows == 1 { SINGLE_ROW_PANELS } else { 1 };
        let task_blocks = split_evenly(panel_count.div_ceil(panels_per_block), self.task_count, task);
        let end_panel = panel_count.min(task_blocks.end * panels_per_block);
        let mut sums = MaybeUninit::<[[S; 2]; MAX_BLOCK_ROWS]>::uninit();

        for first_row in (0..self.rows).step_by(MAX_BLOCK_ROWS) {
            let rows = MAX_BLOCK_ROWS.min(self.rows - first_row);
            let mut first_panel = task_blocks.start * panels_per_block;
            while first_panel < end_panel {
                let panels = if first_panel + panels_per_block <= panel_count { panels_per_block } else { 1 };
                let block = MatmulBlock::<S> {
                    sums: sums.as_mut_ptr().cast(),
                    rows,
                    panels,
                    input: self.input.row_ptr(first_row),
                    input_stride: self.input.stride,
                };
                // SAFETY: the panels and the bias were packed for this lane count. The rows of a buffer are padded to
                // whole quantization blocks and row groups. Each sum is written before it is read.
                unsafe {
                    for index in 0..rows * panels {
                        block.sums.add(index).write(match &self.matrix.bias {
                            Some(bias) => {
                                let panel = first_panel + index % panels;
                                tile::F32::load(bias.as_ptr().add(panel * 2 * S::LANES).cast())
                            }
                            None => [S::splat(0.0); 2],
                        });
                    }

                    let weights = self.panels.as_ptr().add(first_panel * self.matrix.panel_bytes);
                    strategy.accumulate(block, weights, self.op.weight.columns());

                    for row in 0..rows {
                        for panel in 0..panels {
                            let panel_sums = *block.sums.add(row * panels + panel);
                            self.apply_epilogue(panel_sums, first_row + row, earlier_panels + first_panel + panel);
                        }
                    }
                }
                first_panel += panels;
            }
        }
    }

    /// Applies the epilogue to the sums of one row and one panel, and stores the results.
    ///
    /// # Safety
    /// The conditions of `run_task` hold, the output has this row, and the panel belongs to the calling task.
    #[inline(always)]
    unsafe fn apply_epilogue<S: Simd>(&self, sums: [S; 2], row: usize, panel: usize) {
        unsafe {
            if self.op.epilogue.is_glu() {
                let [gate, up] = sums;
                let activation = if self.op.epilogue == Epilogue::GeGlu { gelu(gate) } else { sigmoid(gate).mul(gate) };
                activation.mul(up).store(self.output.row_ptr(row).add(panel * S::LANES));
                return;
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                let column = (2 * panel + vector) * S::LANES;
                let out = self.output.row_ptr(row).add(column);
                let result = match (self.op.epilogue, &self.gate) {
                    // Only `AddGated` has a gate buffer.
                    (_, Some(gate)) => sum.mul_add(S::load(gate.row_ptr(row).add(column)), S::load(out)),
                    (Epilogue::Add | Epilogue::AddGated(_), _) => sum.add(S::load(out)),
                    (Epilogue::Multiply, _) => sum.mul(S::load(out)),
                    (Epilogue::Store | Epilogue::SwiGlu | Epilogue::GeGlu, _) => sum,
                    (Epilogue::Tanh, _) => sigmoid(sum.add(sum)).mul_add(S::splat(2.0), S::splat(-1.0)),
                    (Epilogue::Sigmoid, _) => sigmoid(sum),
                    (Epilogue::Silu, _) => sigmoid(sum).mul(sum),
                    (Epilogue::SigmoidGate, _) => sigmoid(sum).mul(S::load(out)),
                    (Epilogue::Gelu, _) => gelu(sum),
                    (Epilogue::SquaredRelu, _) => S::splat(0.0).max(sum).mul(sum),
                    (Epilogue::Decay, _) => sum.exp().mul(S::splat(-1.0)).exp(),
                    (Epilogue::BoundedDecay, _) => sigmoid(sum).mul(S::splat(-DECAY_BOUND)).exp(),
                };
                result.store(out);
            }
        }
    }
}

/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn sigmoid<S: Simd>(x: S) -> S {
    unsafe { S::splat(1.0).div(x.mul(S::splat(-1.0)).exp().add(S::splat(1.0))) }
}

/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn gelu<S: Simd>(x: S) -> S {
    unsafe { sigmoid(x.mul(x).mul_add(S::splat(GELU_CUBIC), S::splat(GELU_LINEAR)).mul(x)).mul(x) }
}
