//! The register tile: the one inner loop of every matmul and of attention.
//!
//! A *panel* is `[depth, 2 * LANES]`: at each depth, two vectors of weights that belong to
//! different outputs. A tile multiplies them by one broadcast input for each of its rows. No sum
//! crosses lanes, and each runs in order of depth, so a result does not depend on its tile: a token
//! gets the same bits alone, chunked or batched.

use super::simd::Simd;

/// How a panel's weights are stored.
pub(super) trait Stored {
    const BYTES: usize;

    /// # Safety
    /// `from` is valid for `2 * LANES` weights, and the CPU has the instruction set.
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2];
}

/// The two vectors are interleaved, so that a shift and a mask widen them.
#[derive(Clone, Copy)]
pub(super) struct Bf16;
#[derive(Clone, Copy)]
pub(super) struct F16;
#[derive(Clone, Copy)]
pub(super) struct F32;

impl Stored for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2] {
        unsafe { S::load_bf16_pairs(from.cast()) }
    }
}

impl Stored for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2] {
        unsafe { [S::load_f16(from.cast()), S::load_f16(from.cast::<u16>().add(S::LANES))] }
    }
}

impl Stored for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> [S; 2] {
        unsafe { [S::load(from.cast()), S::load(from.cast::<f32>().add(S::LANES))] }
    }
}

/// `sums[row][panel] += Σ inputs[row][k] * panel[k]`, over `PANELS` panels that follow each other.
///
/// While it reads a panel, it prefetches what lies `ahead` bytes further on.
///
/// # Safety
/// Each input is valid for `depth` floats and `panels` for `PANELS` panels of that depth.
#[inline(always)]
pub(super) unsafe fn accumulate<S: Simd, W: Stored, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    inputs: [*const f32; ROWS],
    panels: *const u8,
    depth: usize,
    ahead: Option<usize>,
) {
    // Several depths at a time share the work of moving the pointers on.
    const UNROLL: usize = 4;
    let whole = depth - depth % UNROLL;
    // SAFETY: each depth is within what the caller promised.
    unsafe {
        for first in (0..whole / UNROLL).map(|step| step * UNROLL) {
            for own in 0..UNROLL {
                let starts_line = (own * 2 * S::LANES * W::BYTES).is_multiple_of(64);
                step::<S, W, ROWS, PANELS>(
                    sums,
                    inputs,
                    panels,
                    depth,
                    first + own,
                    if starts_line { ahead } else { None },
                );
            }
        }
        for at in whole..depth {
            step::<S, W, ROWS, PANELS>(sums, inputs, panels, depth, at, None);
        }
    }
}

/// Depth `k` of `accumulate`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn step<S: Simd, W: Stored, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    inputs: [*const f32; ROWS],
    panels: *const u8,
    depth: usize,
    k: usize,
    ahead: Option<usize>,
) {
    for panel in 0..PANELS {
        unsafe {
            let at = panels.add((panel * depth + k) * 2 * S::LANES * W::BYTES);
            if let Some(ahead) = ahead {
                S::prefetch(at.wrapping_add(ahead));
            }
            let [low, high] = W::load::<S>(at);
            for row in 0..ROWS {
                let (input, sum) = (S::splat(*inputs[row].add(k)), &mut sums[row][panel]);
                *sum = [input.mul_add(low, sum[0]), input.mul_add(high, sum[1])];
            }
        }
    }
}

/// Evaluates `$body` with `$rows`, which is from 1 to `$most`, as the constant `$name`.
macro_rules! with_rows {
    ($rows:expr, $most:expr, $name:ident => $body:expr) => {
        with_rows!(@each $rows, $most, $name, $body, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    (@each $rows:expr, $most:expr, $name:ident, $body:expr, $($count:literal)*) => {
        match $rows {
            $($count if const { $count <= $most } => {
                const $name: usize = $count;
                $body
            })*
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_rows;

/// Part `part` of `0..count`, cut into `parts` nearly equal ranges.
#[inline(always)]
pub(super) fn share(count: usize, parts: usize, part: usize) -> std::ops::Range<usize> {
    count * part / parts..count * (part + 1) / parts
}
