//! The register tile: the one inner loop of every float matmul and of attention.
//!
//! The *depth* is the axis that a matmul sums over. A *panel* is `[depth, 2 * LANES]`: at each depth, two vectors of
//! weights that belong to different outputs. A tile multiplies them by one broadcast input for each of its rows. No sum
//! crosses lanes, and each runs in order of depth, so a result does not depend on its tile: a token gets the same bits
//! alone, chunked or batched.

use std::ops::Range;

use super::simd::Simd;

const CACHE_LINE_BYTES: usize = 64;

/// The float type in which a panel's weights are stored.
pub(super) trait PanelFloat {
    /// The size of one weight.
    const BYTES: usize;

    /// Loads the two vectors at one depth, and widens them to f32.
    ///
    /// # Safety
    /// `from` is valid for `2 * LANES` weights, and the CPU has the instruction set of `S`.
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2];
}

/// The two vectors of a bfloat16 panel are interleaved, so that a shift and a mask widen them.
#[derive(Clone, Copy)]
pub(super) struct Bf16;
#[derive(Clone, Copy)]
pub(super) struct F16;
#[derive(Clone, Copy)]
pub(super) struct F32;

/// Returns where a slot lies when the panel's two vectors are interleaved lane by lane, as bfloat16 values are.
pub(super) fn interleave(slot: usize, lanes: usize) -> usize {
    slot % lanes * 2 + slot / lanes
}

impl PanelFloat for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2] {
        unsafe { S::load_bf16_pairs(from.cast()) }
    }
}

impl PanelFloat for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2] {
        unsafe { [S::load_f16(from.cast()), S::load_f16(from.cast::<u16>().add(S::LANES))] }
    }
}

impl PanelFloat for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2] {
        unsafe { [S::load(from.cast()), S::load(from.cast::<f32>().add(S::LANES))] }
    }
}

/// Computes `sums[row][panel] += Σ inputs[row][k] * panel[k]` for `PANELS` panels.
///
/// While it reads a panel, it prefetches what lies `prefetch_distance` bytes further on.
///
/// # Safety
/// Each input is valid for `depth` floats, each of `panels` is valid for a panel of that depth, and the CPU has the
/// instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn accumulate<S: Simd, W: PanelFloat, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    inputs: [*const f32; ROWS],
    panels: [*const u8; PANELS],
    depth: usize,
    prefetch_distance: Option<usize>,
) {
    // Several depths at a time share the work of advancing the pointers.
    const UNROLL: usize = 4;
    let unrolled_depth = depth - depth % UNROLL;
    // SAFETY: every `k` is below `depth`.
    unsafe {
        for first_k in (0..unrolled_depth / UNROLL).map(|iteration| iteration * UNROLL) {
            for offset in 0..UNROLL {
                let starts_cache_line = (offset * 2 * S::LANES * W::BYTES).is_multiple_of(CACHE_LINE_BYTES);
                let prefetch_distance = if starts_cache_line { prefetch_distance } else { None };
                accumulate_at::<S, W, ROWS, PANELS>(sums, inputs, panels, first_k + offset, prefetch_distance);
            }
        }
        for k in unrolled_depth..depth {
            accumulate_at::<S, W, ROWS, PANELS>(sums, inputs, panels, k, None);
        }
    }
}

/// Adds the products at depth `k` to the sums.
///
/// # Safety
/// The conditions of `accumulate` hold, and `k` is below its `depth`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn accumulate_at<S: Simd, W: PanelFloat, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    inputs: [*const f32; ROWS],
    panels: [*const u8; PANELS],
    k: usize,
    prefetch_distance: Option<usize>,
) {
    for panel in 0..PANELS {
        unsafe {
            let weights = panels[panel].add(k * 2 * S::LANES * W::BYTES);
            if let Some(distance) = prefetch_distance {
                S::prefetch(weights.wrapping_add(distance));
            }
            let [low, high] = W::load::<S>(weights);
            for row in 0..ROWS {
                let input = S::splat(*inputs[row].add(k));
                let sum = &mut sums[row][panel];
                *sum = [input.mul_add(low, sum[0]).in_order(), input.mul_add(high, sum[1]).in_order()];
            }
        }
    }
}

/// Turns a row count that is known at run time into a constant, so that a tile's loops unroll.
///
/// It evaluates `$body` with the constant `$name` set to `$rows`, which must be from 1 to `$max_rows`.
macro_rules! with_const_rows {
    ($rows:expr, $max_rows:expr, $name:ident => $body:expr) => {
        with_const_rows!(@each $rows, $max_rows, $name, $body, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    (@each $rows:expr, $max_rows:expr, $name:ident, $body:expr, $($count:literal)*) => {
        match $rows {
            $($count if const { $count <= $max_rows } => {
                const $name: usize = $count;
                $body
            })*
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_const_rows;

/// Cuts `0..count` into `parts` nearly equal ranges, and returns the one at `index`.
#[inline(always)]
pub(super) fn split_evenly(count: usize, parts: usize, index: usize) -> Range<usize> {
    count * index / parts..count * (index + 1) / parts
}
