//! The ways to run a task of a matmul with arithmetic in f32.
//!
//! A few rows stream the weights straight from memory. Many rows share a *slab*: a stretch of the panel that is decoded
//! to f32 once, and stays in the first-level cache.

use std::mem::MaybeUninit;

use super::{
    matmul_task::{MatmulBlock, MatmulStrategy, MatmulTask, PREFETCH_BYTES, SINGLE_ROW_PANELS},
    quantized_panel::{CodeType, QuantizedPanel, Run, with_code_type},
    quantized_tile,
    simd::{Isa, Simd, SimdKernel},
    tile::{self, PanelFloat, split_evenly, with_const_rows},
};
use crate::engine::weights::{DType, RUN_SIZE, WeightFormat};

/// A matmul of floats with more rows than this decodes slabs.
const MAX_STREAMED_ROWS: usize = 64;
/// The depth of a slab, which is small enough for the first-level cache.
const SLAB_DEPTH: usize = 6 * RUN_SIZE;

/// Chooses the strategy for the weight's format and the number of rows, and runs the task.
///
/// # Safety
/// The conditions of `MatmulTask::run` hold for `isa`, apart from the one on the strategy.
pub(super) unsafe fn run_task(task: &MatmulTask, isa: Isa) {
    if let Some(panel) = task.matrix.quantized.as_ref().filter(|_| task.rows == 1) {
        // SAFETY: the strategy gets one row, and the panel's own type of code.
        return with_code_type!(panel, code_type => unsafe { run_with(task, StreamQuantized { panel, code_type }, isa) });
    }
    // SAFETY: each strategy gets a weight of its own format.
    unsafe {
        match task.matrix.format {
            _ if task.rows > MAX_STREAMED_ROWS => run_with(task, DecodeSlabs, isa),
            WeightFormat::Float(DType::Bf16) => run_with(task, StreamFloats(tile::Bf16), isa),
            WeightFormat::Float(DType::F16) => run_with(task, StreamFloats(tile::F16), isa),
            WeightFormat::Float(DType::F32) => run_with(task, StreamFloats(tile::F32), isa),
            _ => run_with(task, DecodeSlabs, isa),
        }
    }
}

/// # Safety
/// The conditions of `MatmulTask::run` hold for `isa`.
unsafe fn run_with(task: &MatmulTask, strategy: impl FloatStrategy, isa: Isa) {
    unsafe { isa.run(&FloatTask { task, strategy }, 0) }
}

/// A `MatmulStrategy` for every instruction set.
trait FloatStrategy {
    /// # Safety
    /// The conditions of `MatmulStrategy::accumulate` hold.
    unsafe fn accumulate<S: Simd>(&self, task: &MatmulTask, block: MatmulBlock<S>);
}

/// A task together with the strategy that it is compiled for.
struct FloatTask<'a, M> {
    task: &'a MatmulTask<'a>,
    strategy: M,
}

impl<M: FloatStrategy> SimdKernel for FloatTask<'_, M> {
    fn task_count(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _task: usize) {
        unsafe { self.task.run::<S>(self) }
    }
}

impl<S: Simd, M: FloatStrategy> MatmulStrategy<S> for FloatTask<'_, M> {
    #[inline(always)]
    unsafe fn accumulate(&self, task: &MatmulTask, block: MatmulBlock<S>) {
        unsafe { self.strategy.accumulate(task, block) }
    }
}

/// Streams a panel of floats through the tiles.
struct StreamFloats<W>(W);

/// Streams quantized panels past one row.
struct StreamQuantized<'a, C> {
    panel: &'a QuantizedPanel,
    code_type: C,
}

/// Decodes a panel of any format one slab at a time, and runs all the tiles on each slab.
struct DecodeSlabs;

impl<W: PanelFloat> FloatStrategy for StreamFloats<W> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(&self, task: &MatmulTask, block: MatmulBlock<S>) {
        let inputs = InputRows::of(task, block.first_row, 0);
        if block.panels == SINGLE_ROW_PANELS {
            let panels = block.panel_starts::<SINGLE_ROW_PANELS>();
            return unsafe {
                run_tile::<S, W, 1, _>(block.sums, inputs.starts(0), panels, task.depth, Some(PREFETCH_BYTES))
            };
        }
        // With several tiles, the later ones find the panel in the cache, and meanwhile prefetch the next panel.
        let prefetch_distance =
            if block.rows <= S::MAX_TILE_ROWS { 2 * PREFETCH_BYTES } else { task.matrix.panel_bytes };
        unsafe { run_tiles::<S, W>(block, inputs, block.weights, task.depth, Some(prefetch_distance)) }
    }
}

impl<C: CodeType> FloatStrategy for StreamQuantized<'_, C> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(&self, task: &MatmulTask, block: MatmulBlock<S>) {
        // SAFETY: the input has this row.
        let row = unsafe { task.input.runs(0) };
        for index in 0..row.len() {
            for panel in 0..block.panels {
                // SAFETY: the input and the panel have this run.
                unsafe {
                    let start = block.weights.add(panel * block.panel_stride);
                    let run = Run::at::<S>(self.code_type, self.panel, start, index * RUN_SIZE, PREFETCH_BYTES);
                    let mut sums = *block.sums.add(panel);
                    quantized_tile::accumulate_run(&mut sums, row.get(index).as_ptr(), run);
                    *block.sums.add(panel) = sums;
                }
            }
        }
    }
}

impl FloatStrategy for DecodeSlabs {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(&self, task: &MatmulTask, block: MatmulBlock<S>) {
        let format = task.matrix.format;
        let mut slab_memory = MaybeUninit::<[[S; 2]; SLAB_DEPTH]>::uninit();
        let slab = slab_memory.as_mut_ptr().cast::<[S; 2]>();
        // This is also the prefetch distance, so that decoding one slab prefetches the next.
        let packed_bytes = 2 * S::LANES * format.row_bytes(SLAB_DEPTH);

        for first_depth in (0..task.depth).step_by(SLAB_DEPTH) {
            let depth = SLAB_DEPTH.min(task.depth - first_depth);
            // SAFETY: the slab has room for `SLAB_DEPTH`, which is whole runs. The tiles read only the depths that were
            // just decoded.
            unsafe {
                if let Some(panel) = &task.matrix.quantized {
                    quantized_tile::dequantize(
                        panel,
                        block.weights,
                        first_depth..first_depth + depth,
                        slab,
                        packed_bytes,
                    );
                } else {
                    let packed = block.weights.add(first_depth / SLAB_DEPTH * packed_bytes);
                    match format {
                        WeightFormat::Float(DType::Bf16) => widen::<S, tile::Bf16>(packed, depth, slab, packed_bytes),
                        WeightFormat::Float(DType::F16) => widen::<S, tile::F16>(packed, depth, slab, packed_bytes),
                        _ => widen::<S, tile::F32>(packed, depth, slab, packed_bytes),
                    }
                }
                let inputs = InputRows::of(task, block.first_row, first_depth);
                run_tiles::<S, tile::F32>(block, inputs, slab.cast(), depth, None);
            }
        }
    }
}

/// Writes `depth` depths of a float panel out as a panel of f32.
///
/// # Safety
/// `from` and `to` are valid for that depth, and the CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn widen<S: Simd, W: PanelFloat>(from: *const u8, depth: usize, to: *mut [S; 2], prefetch_distance: usize) {
    for k in 0..depth {
        unsafe {
            let weights = from.add(k * 2 * S::LANES * W::BYTES);
            S::prefetch(weights.wrapping_add(prefetch_distance));
            to.add(k).write(W::load(weights));
        }
    }
}

/// The input rows of a block, from some depth on.
#[derive(Clone, Copy)]
struct InputRows {
    first: *const f32,
    /// The distance between two rows, in floats.
    stride: usize,
}

impl InputRows {
    #[inline(always)]
    fn of(task: &MatmulTask, first_row: usize, first_depth: usize) -> Self {
        Self { first: task.input.row_ptr(first_row).wrapping_add(first_depth), stride: task.input.stride }
    }

    /// Returns the starts of `ROWS` rows, from `first_row` on.
    #[inline(always)]
    fn starts<const ROWS: usize>(self, first_row: usize) -> [*const f32; ROWS] {
        std::array::from_fn(|row| self.first.wrapping_add((first_row + row) * self.stride))
    }
}

/// Cuts a block's rows into tiles of nearly equal size, and runs each against one panel of floats.
///
/// # Safety
/// The block's sums are initialized, and the conditions of `tile::accumulate` hold for all of its rows.
#[inline(always)]
unsafe fn run_tiles<S: Simd, W: PanelFloat>(
    block: MatmulBlock<S>,
    inputs: InputRows,
    panel: *const u8,
    depth: usize,
    prefetch_distance: Option<usize>,
) {
    let tile_count = block.rows.div_ceil(S::MAX_TILE_ROWS);
    for tile in 0..tile_count {
        let rows = split_evenly(block.rows, tile_count, tile);
        with_const_rows!(rows.len(), S::MAX_TILE_ROWS, ROWS => unsafe {
            run_tile::<S, W, ROWS, 1>(block.sums.add(rows.start), inputs.starts(rows.start), [panel], depth, prefetch_distance)
        });
    }
}

/// Runs one tile, which keeps the sums of `ROWS` rows in registers for the whole depth.
///
/// # Safety
/// `stored_sums` has `[ROWS, PANELS]` initialized sums, and the conditions of `tile::accumulate` hold.
#[inline(always)]
unsafe fn run_tile<S: Simd, W: PanelFloat, const ROWS: usize, const PANELS: usize>(
    stored_sums: *mut [S; 2],
    inputs: [*const f32; ROWS],
    panels: [*const u8; PANELS],
    depth: usize,
    prefetch_distance: Option<usize>,
) {
    unsafe {
        let stored_sums = stored_sums.cast::<[[[S; 2]; PANELS]; ROWS]>();
        let mut sums = *stored_sums;
        tile::accumulate::<S, W, ROWS, PANELS>(&mut sums, inputs, panels, depth, prefetch_distance);
        *stored_sums = sums;
    }
}
