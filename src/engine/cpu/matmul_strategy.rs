//! The ways to multiply some input rows by a panel of weights.
//!
//! A few rows stream the weights straight from memory. Many rows share a *slab*: a stretch of the panel that is decoded
//! to f32 once, and stays in the first-level cache.

use std::mem::MaybeUninit;

use super::{
    block_tile,
    quantized_tile::{self, Int8, Nf4, PanelCode},
    simd::Simd,
    tile::{self, PanelFloat, split_evenly, with_const_rows},
};
use crate::engine::weights::{BlockPanel, BlockType, DType, QUANT_BLOCK_SIZE, WeightFormat};

/// A matmul of one row takes this many panels at a time. That gives it enough sums to hide the latency of a multiply,
/// and enough streams to keep the memory busy.
pub(super) const SINGLE_ROW_PANELS: usize = 4;
/// A matmul of more rows than this decodes slabs.
pub(super) const MAX_STREAMED_ROWS: usize = 24;
/// The same limit for the block formats of GGUF. It is one tile, as they cost too much to decode for each of several.
pub(super) const MAX_STREAMED_BLOCK_ROWS: usize = 4;
/// How far ahead a stream of weights is prefetched.
const PREFETCH_BYTES: usize = 1024;
/// The depth of a slab, which is small enough for the first-level cache.
const SLAB_DEPTH: usize = 6 * QUANT_BLOCK_SIZE;

/// Returns the largest number of rows in a tile that decodes a quantized panel itself, which takes registers too.
const fn max_quantized_tile_rows<S: Simd>() -> usize {
    S::MAX_TILE_ROWS * 2 / 3
}

/// A piece of a matmul: several input rows against one panel, or one row against `SINGLE_ROW_PANELS` panels.
#[derive(Clone, Copy)]
pub(super) struct MatmulBlock<S> {
    /// The sums so far: `[rows, panels]`.
    pub sums: *mut [S; 2],
    pub rows: usize,
    pub panels: usize,
    /// The start of the first input row.
    pub input: *const f32,
    /// The distance between two input rows, in floats.
    pub input_stride: usize,
}

/// A way to add a block's products to its sums. Each is compiled as a kernel of its own, which keeps builds short.
pub(super) trait MatmulStrategy: Copy + Sync {
    /// # Safety
    /// The block's sums are initialized, and its input rows are valid for `depth` rounded up to whole quantization
    /// blocks. `weights` is valid for the block's panels, packed for `S` in this strategy's format. The CPU has the
    /// instruction set of `S`.
    unsafe fn accumulate<S: Simd>(self, block: MatmulBlock<S>, weights: *const u8, depth: usize);
}

/// Streams a panel of floats through the tiles.
#[derive(Clone, Copy)]
pub(super) struct StreamFloats<W>(pub W);

/// Streams a quantized panel through the tiles, each of which decodes it.
#[derive(Clone, Copy)]
pub(super) struct StreamQuantized<C>(pub C);

/// Streams a panel in a block format of GGUF, whose codes have `BITS` bits, through one tile.
#[derive(Clone, Copy)]
pub(super) struct StreamBlocks<const BITS: usize>(pub &'static BlockType);

/// Decodes a panel of any format one slab at a time, and runs all the tiles on each slab.
#[derive(Clone, Copy)]
pub(super) struct DecodeSlabs(pub WeightFormat);

impl<W: PanelFloat + Copy + Sync> MatmulStrategy for StreamFloats<W> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(self, block: MatmulBlock<S>, weights: *const u8, depth: usize) {
        // With several tiles, the later ones find the panel in the cache, and meanwhile prefetch the next panel.
        let panel_bytes = 2 * S::LANES * W::BYTES * depth;
        let prefetch_distance = if block.rows <= S::MAX_TILE_ROWS { 2 * PREFETCH_BYTES } else { panel_bytes };
        unsafe {
            match block.panels {
                SINGLE_ROW_PANELS => block.run_tile::<W, 1, SINGLE_ROW_PANELS>(0, weights, depth, Some(PREFETCH_BYTES)),
                _ => block.run_tiles::<W>(weights, depth, Some(prefetch_distance)),
            }
        }
    }
}

impl<C: PanelCode + Copy + Sync> MatmulStrategy for StreamQuantized<C> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(self, block: MatmulBlock<S>, weights: *const u8, depth: usize) {
        let depth_blocks = depth.div_ceil(QUANT_BLOCK_SIZE);
        if block.panels == SINGLE_ROW_PANELS {
            return unsafe {
                quantized_tile::accumulate::<S, C, 1, SINGLE_ROW_PANELS>(
                    block.sums,
                    [block.input],
                    weights,
                    depth_blocks,
                    PREFETCH_BYTES,
                )
            };
        }

        let tile_count = block.rows.div_ceil(max_quantized_tile_rows::<S>());
        let panel_bytes = depth_blocks * quantized_tile::block_bytes::<S, C>();
        let prefetch_distance = if tile_count == 1 { 2 * PREFETCH_BYTES } else { panel_bytes };
        for tile in 0..tile_count {
            let rows = split_evenly(block.rows, tile_count, tile);
            with_const_rows!(rows.len(), max_quantized_tile_rows::<S>(), ROWS => unsafe {
                let sums = block.sums.add(rows.start);
                let inputs = block.input_rows(rows.start);
                quantized_tile::accumulate::<S, C, ROWS, 1>(sums, inputs, weights, depth_blocks, prefetch_distance)
            });
        }
    }
}

impl<const BITS: usize> MatmulStrategy for StreamBlocks<BITS> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(self, block: MatmulBlock<S>, weights: *const u8, depth: usize) {
        let Self(block_type) = self;
        let layout = BlockPanel::new(block_type, 2 * S::LANES);
        if block.panels == SINGLE_ROW_PANELS {
            return unsafe {
                block.run_block_tile::<BITS, 1, SINGLE_ROW_PANELS>(&layout, weights, depth, PREFETCH_BYTES)
            };
        }
        with_const_rows!(block.rows, MAX_STREAMED_BLOCK_ROWS, ROWS => unsafe {
            block.run_block_tile::<BITS, ROWS, 1>(&layout, weights, depth, 2 * PREFETCH_BYTES)
        });
    }
}

impl MatmulStrategy for DecodeSlabs {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(self, block: MatmulBlock<S>, weights: *const u8, depth: usize) {
        let Self(format) = self;
        let mut slab_memory = MaybeUninit::<[[S; 2]; SLAB_DEPTH]>::uninit();
        let slab = slab_memory.as_mut_ptr().cast::<[S; 2]>();
        // This is also the prefetch distance, so that decoding one slab prefetches the next.
        let packed_bytes = 2 * S::LANES * format.row_bytes(SLAB_DEPTH);

        for first_depth in (0..depth).step_by(SLAB_DEPTH) {
            // SAFETY: the slab has room for `SLAB_DEPTH`, which is whole quantization blocks. The tiles read only the
            // depths that were just decoded.
            unsafe {
                let packed = weights.wrapping_add(first_depth / SLAB_DEPTH * packed_bytes);
                let slab_depth = SLAB_DEPTH.min(depth - first_depth);
                match format {
                    WeightFormat::Float(DType::Bf16) => widen::<S, tile::Bf16>(packed, slab_depth, slab, packed_bytes),
                    WeightFormat::Float(DType::F16) => widen::<S, tile::F16>(packed, slab_depth, slab, packed_bytes),
                    WeightFormat::Float(DType::F32) => widen::<S, tile::F32>(packed, slab_depth, slab, packed_bytes),
                    WeightFormat::Int8 => quantized_tile::dequantize::<S, Int8>(
                        packed,
                        slab_depth.div_ceil(QUANT_BLOCK_SIZE),
                        slab,
                        packed_bytes,
                    ),
                    WeightFormat::Nf4 => quantized_tile::dequantize::<S, Nf4>(
                        packed,
                        slab_depth.div_ceil(QUANT_BLOCK_SIZE),
                        slab,
                        packed_bytes,
                    ),
                    // A slab may start within a block, so the panel's own start is needed.
                    WeightFormat::Block(block_type) => block_tile::dequantize(
                        &BlockPanel::new(block_type, 2 * S::LANES),
                        weights,
                        first_depth..first_depth + slab_depth,
                        slab,
                        packed_bytes,
                    ),
                }
                block.skip_depth(first_depth).run_tiles::<tile::F32>(slab.cast(), slab_depth, None);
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

impl<S: Simd> MatmulBlock<S> {
    /// Returns the same block without the first `depth` values of each input row.
    #[inline(always)]
    fn skip_depth(self, depth: usize) -> Self {
        Self { input: self.input.wrapping_add(depth), ..self }
    }

    /// Returns the starts of `ROWS` input rows, from `first_row` on.
    #[inline(always)]
    fn input_rows<const ROWS: usize>(self, first_row: usize) -> [*const f32; ROWS] {
        let mut inputs = [self.input; ROWS];
        for (row, input) in inputs.iter_mut().enumerate() {
            *input = input.wrapping_add((first_row + row) * self.input_stride);
        }
        inputs
    }

    /// Cuts the rows into tiles of nearly equal size, and runs each against one panel of floats.
    ///
    /// # Safety
    /// The conditions of `MatmulStrategy::accumulate` hold, and the block has one panel.
    #[inline(always)]
    unsafe fn run_tiles<W: PanelFloat>(self, weights: *const u8, depth: usize, prefetch_distance: Option<usize>) {
        let tile_count = self.rows.div_ceil(S::MAX_TILE_ROWS);
        for tile in 0..tile_count {
            let rows = split_evenly(self.rows, tile_count, tile);
            with_const_rows!(rows.len(), S::MAX_TILE_ROWS, ROWS => unsafe {
                self.run_tile::<W, ROWS, 1>(rows.start, weights, depth, prefetch_distance)
            });
        }
    }

    /// Runs one tile, which keeps the sums of `ROWS` rows in registers for the whole depth.
    ///
    /// # Safety
    /// The conditions of `MatmulStrategy::accumulate` hold, and the block has these rows and `PANELS` panels.
    #[inline(always)]
    unsafe fn run_tile<W: PanelFloat, const ROWS: usize, const PANELS: usize>(
        self,
        first_row: usize,
        weights: *const u8,
        depth: usize,
        prefetch_distance: Option<usize>,
    ) {
        unsafe {
            let stored_sums = self.sums.add(first_row).cast::<[[[S; 2]; PANELS]; ROWS]>();
            let mut sums = *stored_sums;
            let inputs = self.input_rows(first_row);
            tile::accumulate::<S, W, ROWS, PANELS>(&mut sums, inputs, weights, depth, prefetch_distance);
            *stored_sums = sums;
        }
    }

    /// Runs all the rows as one tile, against panels in a block format of GGUF.
    ///
    /// # Safety
    /// The conditions of `block_tile::accumulate` hold, and the block has `ROWS` rows and `PANELS` panels.
    #[inline(always)]
    unsafe fn run_block_tile<const BITS: usize, const ROWS: usize, const PANELS: usize>(
        self,
        layout: &BlockPanel,
        weights: *const u8,
        depth: usize,
        prefetch_distance: usize,
    ) {
        unsafe {
            let stored_sums = self.sums.cast::<[[[S; 2]; PANELS]; ROWS]>();
            let mut sums = *stored_sums;
            let inputs = self.input_rows(0);
            block_tile::accumulate::<S, BITS, ROWS, PANELS>(
                &mut sums,
                inputs,
                layout,
                weights,
                depth,
                prefetch_distance,
            );
            *stored_sums = sums;
        }
    }
}
