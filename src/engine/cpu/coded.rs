//! The register tile over quantized panels.
//!
//! Such a panel is a row of blocks. A block has the scales of its `2 * LANES` rows, as bfloat16
//! pairs, and then their codes in groups of a few depths. A few rows scale the sum of each block, and
//! many rows share weights that were scaled beforehand, so their results agree only to rounding.

use super::simd::Simd;
use crate::engine::weights::BLOCK;

/// The depths that are decoded together.
pub(super) const GROUP: usize = 4;

pub(super) trait Coded {
    const BITS: usize;

    /// The levels of both vectors at each depth of a group.
    ///
    /// # Safety
    /// `from` is valid for a group, and the CPU has the instruction set.
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP];
}

#[derive(Clone, Copy)]
pub(super) struct Int8;
#[derive(Clone, Copy)]
pub(super) struct Nf4;

impl Coded for Int8 {
    const BITS: usize = 8;

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP] {
        unsafe {
            let mut levels = [S::splat(0.0); 2 * GROUP];
            for vector in 0..2 * GROUP {
                levels[vector] = S::load_i8(from.add(vector * S::LANES).cast());
            }
            levels
        }
    }
}

impl Coded for Nf4 {
    const BITS: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP] {
        unsafe { S::load_nf4(from) }
    }
}

#[inline(always)]
pub(super) const fn block_bytes<S: Simd, C: Coded>() -> usize {
    2 * S::LANES * (2 + BLOCK * C::BITS / 8)
}

/// The levels of one group of a block. It prefetches what lies `ahead` bytes further on.
#[inline(always)]
unsafe fn decode<S: Simd, C: Coded>(block: *const u8, group: usize, ahead: usize) -> [S; 2 * GROUP] {
    // SAFETY: the caller's block has this group.
    unsafe {
        let at = block.add(4 * S::LANES + group * 2 * GROUP * S::LANES * C::BITS / 8);
        S::prefetch(at.wrapping_add(ahead));
        C::load::<S>(at)
    }
}

/// Adds the sums of one block, times its scales, to the totals: `[row, panel]`.
///
/// # Safety
/// `totals` is valid for all the sums, and each of `blocks` for its scales.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn settle<S: Simd, const ROWS: usize, const PANELS: usize>(
    totals: *mut [S; 2],
    sums: &[[[S; 2]; PANELS]; ROWS],
    blocks: [*const u8; PANELS],
) {
    for panel in 0..PANELS {
        unsafe {
            let [low, high] = S::load_bf16_pairs(blocks[panel].cast());
            for row in 0..ROWS {
                let (total, sum) = (&mut *totals.add(row * PANELS + panel), sums[row][panel]);
                *total = [sum[0].mul_add(low, total[0]), sum[1].mul_add(high, total[1])];
            }
        }
    }
}

/// As `tile::accumulate`, over panels of `blocks` blocks. The totals stay in memory.
///
/// # Safety
/// Each input is valid for whole blocks, `panels` for `PANELS` panels, and `totals` for each row of each.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
pub(super) unsafe fn accumulate<S: Simd, C: Coded, const ROWS: usize, const PANELS: usize>(
    totals: *mut [S; 2],
    inputs: [*const f32; ROWS],
    panels: *const u8,
    blocks: usize,
    ahead: usize,
) {
    for block in 0..blocks {
        // SAFETY: every index is within what the caller promised.
        unsafe {
            let (mut starts, mut sums) = ([panels; PANELS], [[[S::splat(0.0); 2]; PANELS]; ROWS]);
            for panel in 0..PANELS {
                starts[panel] = panels.add((panel * blocks + block) * block_bytes::<S, C>());
            }
            for group in 0..BLOCK / GROUP {
                for panel in 0..PANELS {
                    let levels = decode::<S, C>(starts[panel], group, ahead);
                    for depth in 0..GROUP {
                        for row in 0..ROWS {
                            let input = S::splat(*inputs[row].add(block * BLOCK + group * GROUP + depth));
                            let sum = &mut sums[row][panel];
                            *sum = [
                                input.mul_add(levels[2 * depth], sum[0]),
                                input.mul_add(levels[2 * depth + 1], sum[1]),
                            ];
                        }
                    }
                }
            }
            settle(totals, &sums, starts);
        }
    }
}

/// Writes the weights of `blocks` blocks out as a panel of f32, for many tiles to share.
///
/// # Safety
/// `from` is valid for the blocks, and `to` for their depth.
#[inline(always)]
pub(super) unsafe fn expand<S: Simd, C: Coded>(from: *const u8, blocks: usize, to: *mut [S; 2], ahead: usize) {
    for block in 0..blocks {
        for group in 0..BLOCK / GROUP {
            // SAFETY: every index is within what the caller promised.
            unsafe {
                let start = from.add(block * block_bytes::<S, C>());
                let ([low, high], levels) = (S::load_bf16_pairs(start.cast()), decode::<S, C>(start, group, ahead));
                for depth in 0..GROUP {
                    to.add(block * BLOCK + group * GROUP + depth)
                        .write([levels[2 * depth].mul(low), levels[2 * depth + 1].mul(high)]);
                }
            }
        }
    }
}
