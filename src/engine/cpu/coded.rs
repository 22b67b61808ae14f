//! The register tile over quantized panels.
//!
//! Such a panel is a row of blocks. A block has the scales of its `2 * LANES` rows, as bfloat16
//! pairs, and then their codes in groups of a few depths. A decoded weight is exact, so it makes
//! no difference to a result whether it is used at once or written out first.

use super::simd::Simd;
use crate::engine::weights::BLOCK;

/// The depths that are decoded together.
pub(super) const GROUP: usize = 4;

/// How far ahead to prefetch, in bytes.
const AHEAD: usize = 2048;

pub(super) trait Coded {
    const BITS: usize;

    /// The levels of both vectors at each depth of a group.
    ///
    /// # Safety
    /// `from` is valid for a group, and the CPU has the instruction set.
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP];
}

pub(super) struct Int8;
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

/// The weights of one group of a block. It prefetches what lies `ahead` bytes further on.
#[inline(always)]
unsafe fn decode<S: Simd, C: Coded>(
    block: *const u8,
    group: usize,
    [low, high]: [S; 2],
    ahead: usize,
) -> [[S; 2]; GROUP] {
    // SAFETY: the caller's block has this group.
    unsafe {
        let at = block.add(4 * S::LANES + group * 2 * GROUP * S::LANES * C::BITS / 8);
        S::prefetch(at.wrapping_add(ahead));
        let [a, b, c, d, e, f, g, h] = C::load::<S>(at);
        [[a.mul(low), b.mul(high)], [c.mul(low), d.mul(high)], [e.mul(low), f.mul(high)], [g.mul(low), h.mul(high)]]
    }
}

/// As `tile::accumulate`, over panels of `blocks` blocks.
///
/// # Safety
/// Each input is valid for whole blocks, and `panels` for `PANELS` panels.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
pub(super) unsafe fn accumulate<S: Simd, C: Coded, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    inputs: [*const f32; ROWS],
    panels: *const u8,
    blocks: usize,
) {
    // SAFETY: every index is within what the caller promised.
    unsafe {
        let (mut starts, mut scales) = ([panels; PANELS], [[S::splat(0.0); 2]; PANELS]);
        for block in 0..blocks {
            for panel in 0..PANELS {
                starts[panel] = panels.add((panel * blocks + block) * block_bytes::<S, C>());
                scales[panel] = S::load_bf16_pairs(starts[panel].cast());
            }
            for group in 0..BLOCK / GROUP {
                for panel in 0..PANELS {
                    let weights = decode::<S, C>(starts[panel], group, scales[panel], AHEAD);
                    for depth in 0..GROUP {
                        for row in 0..ROWS {
                            let input = S::splat(*inputs[row].add(block * BLOCK + group * GROUP + depth));
                            let sum = &mut sums[row][panel];
                            *sum = [input.mul_add(weights[depth][0], sum[0]), input.mul_add(weights[depth][1], sum[1])];
                        }
                    }
                }
            }
        }
    }
}

/// Writes `blocks` blocks out as a panel of f32, for many tiles to share.
///
/// # Safety
/// `from` is valid for the blocks, and `to` for their depth.
#[inline(always)]
pub(super) unsafe fn expand<S: Simd, C: Coded>(from: *const u8, blocks: usize, to: *mut [S; 2]) {
    for block in 0..blocks {
        // SAFETY: every index is within what the caller promised.
        unsafe {
            let start = from.add(block * block_bytes::<S, C>());
            let scales = S::load_bf16_pairs(start.cast());
            for group in 0..BLOCK / GROUP {
                to.add(block * BLOCK + group * GROUP).cast::<[[S; 2]; GROUP]>().write(decode::<S, C>(
                    start,
                    group,
                    scales,
                    2 * AHEAD,
                ));
            }
        }
    }
}
