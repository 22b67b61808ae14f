//! Which tiles a part of a matmul gets. A few rows stream the weights, and many share a decoded slab of them.

use std::mem::MaybeUninit;

use super::{
    coded::{self, Coded},
    simd::Simd,
    tile::{self, Stored, share, with_rows},
};
use crate::engine::weights::BLOCK;

/// One row takes this many panels at a time. That gives it enough sums to hide the latency of a multiply,
/// and enough streams to keep the memory busy.
pub(super) const ACROSS: usize = 4;
/// How far ahead a stream of weights is prefetched, in bytes.
const AHEAD: usize = 1024;
/// The depth of a slab, which stays in the first-level cache.
const SLAB: usize = 6 * BLOCK;

/// The most rows of a tile that decodes a quantized panel itself, which takes registers too.
const fn direct<S: Simd>() -> usize {
    S::TILE * 2 / 3
}

/// Some rows of the input against one panel, or one row against `ACROSS`.
#[derive(Clone, Copy)]
pub(super) struct Part<S> {
    /// The sums so far: `[row, panel]`.
    pub sums: *mut [S; 2],
    pub rows: usize,
    pub across: usize,
    pub input: *const f32,
    pub stride: usize,
}

// For all the unsafe ones, the part's pointers are valid for its rows and the given depth, and the weights for its panels.
impl<S: Simd> Part<S> {
    #[inline(always)]
    pub unsafe fn floats<W: Stored>(self, weights: *const u8, depth: usize) {
        let line = 2 * S::LANES * W::BYTES;
        unsafe {
            if self.across == ACROSS {
                self.tile::<W, 1, ACROSS>(0, weights, depth, Some(AHEAD));
            } else if self.rows <= 4 * S::TILE {
                // The later tiles find the panel in the cache, and meanwhile bring in the next.
                self.tiles::<W>(weights, depth, Some(if self.rows <= S::TILE { 2 * AHEAD } else { line * depth }));
            } else {
                let mut slab = MaybeUninit::<[[S; 2]; SLAB]>::uninit();
                for first in (0..depth).step_by(SLAB) {
                    for at in first..depth.min(first + SLAB) {
                        S::prefetch(weights.wrapping_add((at + SLAB) * line));
                        slab.as_mut_ptr().cast::<[S; 2]>().add(at - first).write(W::load(weights.add(at * line)));
                    }
                    self.deeper(first).tiles::<tile::F32>(slab.as_ptr().cast(), SLAB.min(depth - first), None);
                }
            }
        }
    }

    #[inline(always)]
    pub unsafe fn codes<C: Coded>(self, weights: *const u8, blocks: usize) {
        let block_bytes = coded::block_bytes::<S, C>();
        unsafe {
            if self.across == ACROSS {
                return coded::accumulate::<S, C, 1, ACROSS>(self.sums, [self.input], weights, blocks, AHEAD);
            } else if self.rows <= 4 * S::TILE {
                let tiles = self.rows.div_ceil(direct::<S>());
                for tile in 0..tiles {
                    let (rows, ahead) =
                        (share(self.rows, tiles, tile), if tiles == 1 { 2 * AHEAD } else { blocks * block_bytes });
                    with_rows!(rows.len(), direct::<S>(), ROWS => {
                        coded::accumulate::<S, C, ROWS, 1>(self.sums.add(rows.start), self.inputs(rows.start), weights, blocks, ahead)
                    });
                }
                return;
            }
            let mut slab = MaybeUninit::<[[S; 2]; SLAB]>::uninit();
            let slab = slab.as_mut_ptr().cast::<[S; 2]>();
            for first in (0..blocks).step_by(SLAB / BLOCK) {
                let (count, start) = ((SLAB / BLOCK).min(blocks - first), weights.add(first * block_bytes));
                coded::expand::<S, C>(start, count, slab, SLAB / BLOCK * block_bytes);
                self.deeper(first * BLOCK).tiles::<tile::F32>(slab.cast(), count * BLOCK, None);
            }
        }
    }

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
