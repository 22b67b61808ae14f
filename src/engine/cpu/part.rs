//! Which tiles a part of a matmul gets. A few rows stream the weights, and many share a decoded slab of them.

use std::mem::MaybeUninit;

use super::{
    coded::{self, Coded},
    simd::Simd,
    tile::{self, Stored, share, with_rows},
};
use crate::engine::weights::{BLOCK, DType, WeightFormat};

/// One row takes this many panels at a time. That gives it enough sums to hide the latency of a multiply,
/// and enough streams to keep the memory busy.
pub(super) const ACROSS: usize = 4;
/// How far ahead a stream of weights is prefetched, in bytes.
const AHEAD: usize = 1024;
/// More rows than this share slabs.
pub(super) const MOST_STREAMED: usize = 24;
/// The depth of a slab, which stays in the first-level cache.
const SLAB: usize = 6 * BLOCK;

/// The most rows of a tile that decodes a quantized panel itself, which takes registers too.
const fn direct<S: Simd>() -> usize {
    S::TILE * 2 / 3
}

/// Some rows of the input against one panel, or one row against `ACROSS`.
#[derive(Clone, Copy)]
pub(super) struct MatmulBlock<S> {
    /// The sums so far: `[row, panel]`.
    pub sums: *mut [S; 2],
    pub rows: usize,
    pub across: usize,
    pub input: *const f32,
    pub stride: usize,
}

/// A way to add a part's products to its sums. Each is compiled as a kernel of its own, which keeps builds short.
pub(super) trait Method: Copy + Sync {
    /// # Safety
    /// The part's pointers are valid for its rows and this depth, and the weights for its panels.
    unsafe fn apply<S: Simd>(self, part: MatmulBlock<S>, weights: *const u8, depth: usize);
}

/// Streams floats.
#[derive(Clone, Copy)]
pub(super) struct Floats<W>(pub W);
/// Streams quantized blocks.
#[derive(Clone, Copy)]
pub(super) struct Codes<C>(pub C);
/// Decodes any format a slab at a time.
#[derive(Clone, Copy)]
pub(super) struct Slabs(pub WeightFormat);

impl<W: Stored + Copy + Sync> Method for Floats<W> {
    #[inline(always)]
    unsafe fn apply<S: Simd>(self, part: MatmulBlock<S>, weights: *const u8, depth: usize) {
        // The later tiles find the panel in the cache, and meanwhile bring in the next.
        let ahead = if part.rows <= S::TILE { 2 * AHEAD } else { 2 * S::LANES * W::BYTES * depth };
        unsafe {
            match part.across {
                ACROSS => part.tile::<W, 1, ACROSS>(0, weights, depth, Some(AHEAD)),
                _ => part.tiles::<W>(weights, depth, Some(ahead)),
            }
        }
    }
}

impl<C: Coded + Copy + Sync> Method for Codes<C> {
    #[inline(always)]
    unsafe fn apply<S: Simd>(self, part: MatmulBlock<S>, weights: *const u8, depth: usize) {
        let (blocks, tiles) = (depth.div_ceil(BLOCK), part.rows.div_ceil(direct::<S>()));
        if part.across == ACROSS {
            return unsafe { coded::accumulate::<S, C, 1, ACROSS>(part.sums, [part.input], weights, blocks, AHEAD) };
        }
        let ahead = if tiles == 1 { 2 * AHEAD } else { blocks * coded::block_bytes::<S, C>() };
        for tile in 0..tiles {
            let rows = share(part.rows, tiles, tile);
            with_rows!(rows.len(), direct::<S>(), ROWS => unsafe {
                coded::accumulate::<S, C, ROWS, 1>(part.sums.add(rows.start), part.inputs(rows.start), weights, blocks, ahead)
            });
        }
    }
}

impl Method for Slabs {
    #[inline(always)]
    unsafe fn apply<S: Simd>(self, part: MatmulBlock<S>, weights: *const u8, depth: usize) {
        let mut slab = MaybeUninit::<[[S; 2]; SLAB]>::uninit();
        let (slab, bytes) = (slab.as_mut_ptr().cast::<[S; 2]>(), 2 * S::LANES * self.0.row_bytes(SLAB));
        for first in (0..depth).step_by(SLAB) {
            unsafe {
                let (from, count) = (weights.add(first / SLAB * bytes), SLAB.min(depth - first));
                match self.0 {
                    WeightFormat::Float(DType::Bf16) => widen::<S, tile::Bf16>(from, count, slab, bytes),
                    WeightFormat::Float(DType::F16) => widen::<S, tile::F16>(from, count, slab, bytes),
                    WeightFormat::Float(DType::F32) => widen::<S, tile::F32>(from, count, slab, bytes),
                    WeightFormat::Int8 => coded::expand::<S, coded::Int8>(from, count.div_ceil(BLOCK), slab, bytes),
                    WeightFormat::Nf4 => coded::expand::<S, coded::Nf4>(from, count.div_ceil(BLOCK), slab, bytes),
                }
                part.deeper(first).tiles::<tile::F32>(slab.cast(), count, None);
            }
        }
    }
}

/// As `coded::expand`, for `depth` lines of floats.
#[inline(always)]
unsafe fn widen<S: Simd, W: Stored>(from: *const u8, depth: usize, to: *mut [S; 2], ahead: usize) {
    for at in 0..depth {
        unsafe {
            let line = from.add(at * 2 * S::LANES * W::BYTES);
            S::prefetch(line.wrapping_add(ahead));
            to.add(at).write(W::load(line));
        }
    }
}

impl<S: Simd> MatmulBlock<S> {
    /// The same rows from this depth on.
    #[inline(always)]
    fn deeper(self, depth: usize) -> Self {
        Self { input: self.input.wrapping_add(depth), ..self }
    }

    #[inline(always)]
    fn inputs<const ROWS: usize>(self, first: usize) -> [*const f32; ROWS] {
        let mut inputs = [self.input; ROWS];
        for (row, input) in inputs.iter_mut().enumerate() {
            *input = input.wrapping_add((first + row) * self.stride);
        }
        inputs
    }

    #[inline(always)]
    unsafe fn tiles<W: Stored>(self, weights: *const u8, depth: usize, ahead: Option<usize>) {
        let tiles = self.rows.div_ceil(S::TILE);
        for tile in 0..tiles {
            let rows = share(self.rows, tiles, tile);
            with_rows!(rows.len(), S::TILE, ROWS => unsafe { self.tile::<W, ROWS, 1>(rows.start, weights, depth, ahead) });
        }
    }

    /// Keeps the sums of the rows from `first` on in registers for the whole depth.
    #[inline(always)]
    unsafe fn tile<W: Stored, const ROWS: usize, const PANELS: usize>(
        self,
        first: usize,
        weights: *const u8,
        depth: usize,
        ahead: Option<usize>,
    ) {
        unsafe {
            let home = self.sums.add(first).cast::<[[[S; 2]; PANELS]; ROWS]>();
            let mut sums = *home;
            tile::accumulate::<S, W, ROWS, PANELS>(&mut sums, self.inputs(first), weights, depth, ahead);
            *home = sums;
        }
    }
}
