//! The register tile over quantized panels.
//!
//! A quantized panel is a sequence of blocks along the depth. A block holds the scales of its `2 * LANES` rows, as
//! bfloat16 pairs, and then their codes in groups of a few depths. A code stands for a *level*, and a weight is its
//! level times its scale.
//!
//! `accumulate` scales the sum of each block, while `dequantize` scales each weight. A matmul of a few rows uses the
//! former and one of many rows the latter, so their results agree only to rounding.

use super::simd::Simd;
use crate::engine::weights::QUANT_BLOCK_SIZE;

/// The number of depths that are decoded together.
pub(super) const GROUP_DEPTH: usize = 4;
/// The size of one bfloat16 scale.
pub(super) const SCALE_BYTES: usize = 2;

/// The type of the codes in a quantized panel.
pub(super) trait PanelCode {
    /// The size of one code.
    const BITS: usize;

    /// Loads the levels of one group: both vectors at its first depth, then both at its second, and so on.
    ///
    /// # Safety
    /// `from` is valid for a group, and the CPU has the instruction set of `S`.
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP_DEPTH];
}

#[derive(Clone, Copy)]
pub(super) struct Int8;
#[derive(Clone, Copy)]
pub(super) struct Nf4;

impl PanelCode for Int8 {
    const BITS: usize = 8;

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP_DEPTH] {
        unsafe {
            let mut levels = [S::splat(0.0); 2 * GROUP_DEPTH];
            for vector in 0..2 * GROUP_DEPTH {
                levels[vector] = S::load_i8(from.add(vector * S::LANES).cast());
            }
            levels
        }
    }
}

impl PanelCode for Nf4 {
    const BITS: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2 * GROUP_DEPTH] {
        unsafe { S::load_nf4(from) }
    }
}

/// Returns the size of one block of a panel, with its scales.
#[inline(always)]
pub(super) const fn block_bytes<S: Simd, C: PanelCode>() -> usize {
    2 * S::LANES * (SCALE_BYTES + QUANT_BLOCK_SIZE * C::BITS / 8)
}

/// Returns the levels of one group of a block, and prefetches what lies `prefetch_distance` bytes further on.
///
/// # Safety
/// `block` is valid for a block that has this group, and the CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn decode_group<S: Simd, C: PanelCode>(
    block: *const u8,
    group: usize,
    prefetch_distance: usize,
) -> [S; 2 * GROUP_DEPTH] {
    let scales_bytes = 2 * S::LANES * SCALE_BYTES;
    unsafe {
        let codes = block.add(scales_bytes + group * 2 * GROUP_DEPTH * S::LANES * C::BITS / 8);
        S::prefetch(codes.wrapping_add(prefetch_distance));
        C::load::<S>(codes)
    }
}

/// Multiplies the sums of one block of each panel by that block's scales, and adds them to `totals[row, panel]`.
///
/// # Safety
/// `totals` is valid for all the sums, each of `blocks` is valid for its scales, and the CPU has the instruction set of
/// `S`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn add_scaled_sums<S: Simd, const ROWS: usize, const PANELS: usize>(
    totals: *mut [S; 2],
    sums: &[[[S; 2]; PANELS]; ROWS],
    blocks: [*const u8; PANELS],
) {
    for panel in 0..PANELS {
        unsafe {
            let [low_scales, high_scales] = S::load_bf16_pairs(blocks[panel].cast());
            for row in 0..ROWS {
                let total = &mut *totals.add(row * PANELS + panel);
                let sum = sums[row][panel];
                *total = [sum[0].mul_add(low_scales, total[0]), sum[1].mul_add(high_scales, total[1])];
            }
        }
    }
}

/// Does what `tile::accumulate` does, for quantized panels of `block_count` blocks. The totals stay in memory.
///
/// # Safety
/// Each input is valid for `block_count` whole blocks, `panels` is valid for `PANELS` panels, `totals` is valid for
/// `[ROWS, PANELS]` sums, and the CPU has the instruction set of `S`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
pub(super) unsafe fn accumulate<S: Simd, C: PanelCode, const ROWS: usize, const PANELS: usize>(
    totals: *mut [S; 2],
    inputs: [*const f32; ROWS],
    panels: *const u8,
    block_count: usize,
    prefetch_distance: usize,
) {
    for block in 0..block_count {
        // SAFETY: every index is within the counts that the caller guarantees.
        unsafe {
            let mut blocks = [panels; PANELS];
            let mut sums = [[[S::splat(0.0); 2]; PANELS]; ROWS];
            for panel in 0..PANELS {
                blocks[panel] = panels.add((panel * block_count + block) * block_bytes::<S, C>());
            }
            for group in 0..QUANT_BLOCK_SIZE / GROUP_DEPTH {
                for panel in 0..PANELS {
                    let levels = decode_group::<S, C>(blocks[panel], group, prefetch_distance);
                    for depth in 0..GROUP_DEPTH {
                        for row in 0..ROWS {
                            let input =
                                S::splat(*inputs[row].add(block * QUANT_BLOCK_SIZE + group * GROUP_DEPTH + depth));
                            let sum = &mut sums[row][panel];
                            *sum = [
                                input.mul_add(levels[2 * depth], sum[0]),
                                input.mul_add(levels[2 * depth + 1], sum[1]),
                            ];
                        }
                    }
                }
            }
            add_scaled_sums(totals, &sums, blocks);
        }
    }
}

/// Writes the weights of `block_count` blocks out as a panel of f32, for many tiles to share.
///
/// # Safety
/// `from` is valid for the blocks, `to` is valid for their depth, and the CPU has the instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn dequantize<S: Simd, C: PanelCode>(
    from: *const u8,
    block_count: usize,
    to: *mut [S; 2],
    prefetch_distance: usize,
) {
    for block in 0..block_count {
        for group in 0..QUANT_BLOCK_SIZE / GROUP_DEPTH {
            // SAFETY: every index is within the counts that the caller guarantees.
            unsafe {
                let block_start = from.add(block * block_bytes::<S, C>());
                let [low_scales, high_scales] = S::load_bf16_pairs(block_start.cast());
                let levels = decode_group::<S, C>(block_start, group, prefetch_distance);
                for depth in 0..GROUP_DEPTH {
                    let weights = [levels[2 * depth].mul(low_scales), levels[2 * depth + 1].mul(high_scales)];
                    to.add(block * QUANT_BLOCK_SIZE + group * GROUP_DEPTH + depth).write(weights);
                }
            }
        }
    }
}
