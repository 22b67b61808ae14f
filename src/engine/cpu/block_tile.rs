//! The register tile over panels in the block formats of GGUF, whose layout `BlockPanel` describes.
//!
//! It is compiled for each width of code, and reads the rest of a format's layout at run time. Every weight is decoded
//! to its exact value before it is multiplied, and sums run in order of depth. So a token gets the same bits as from a
//! panel of f32, whether it is alone, chunked or batched.

use std::ops::Range;

use super::simd::Simd;
use crate::engine::weights::{BlockOffset, BlockPanel, CodePlace, QUAD_SIZE, RUN_SIZE};

/// The smallest group is half a run.
const HALF_RUN_SIZE: usize = RUN_SIZE / 2;
const QUADS_PER_HALF_RUN: usize = HALF_RUN_SIZE / QUAD_SIZE;
const CACHE_LINE_BYTES: usize = 64;

/// One run of a panel, whose codes have `BITS` bits.
#[derive(Clone, Copy)]
struct Run<'a, const BITS: usize> {
    panel: &'a BlockPanel,
    /// The start of the block that the run belongs to.
    block: *const u8,
    /// The index within its block of the run's first weight.
    first_weight: usize,
    codes: *const u8,
}

/// What turns the codes of one group into weights, for both vectors of a panel.
#[derive(Clone, Copy)]
struct GroupFactors<S> {
    scales: [S; 2],
    offsets: [S; 2],
}

impl<'a, const BITS: usize> Run<'a, BITS> {
    /// Finds the run that starts at `depth` in the panel at `start`, and prefetches what lies `prefetch_distance` bytes
    /// after its codes.
    ///
    /// # Safety
    /// The panel has this run and is laid out for `S`, and the CPU has the instruction set of `S`.
    #[inline(always)]
    unsafe fn at<S: Simd>(panel: &'a BlockPanel, start: *const u8, depth: usize, prefetch_distance: usize) -> Self {
        let run_bytes = 2 * S::LANES * RUN_SIZE * BITS / 8;
        // The size of a block is a power of two, and a division would be slow.
        let block_index = depth >> panel.layout.size.trailing_zeros();
        let first_weight = depth & (panel.layout.size - 1);
        unsafe {
            let block = start.add(block_index * panel.block_bytes);
            let codes = block.add(panel.codes_start + first_weight / RUN_SIZE * run_bytes);
            // The one extra line covers the run's share of its block's factors.
            for line in 0..=run_bytes / CACHE_LINE_BYTES {
                S::prefetch(codes.wrapping_add(prefetch_distance + line * CACHE_LINE_BYTES));
            }
            Self { panel, block, first_weight, codes }
        }
    }

    /// Returns whether the run's two halves are different groups.
    #[inline(always)]
    fn has_two_groups(self) -> bool {
        self.panel.layout.group_size == Some(HALF_RUN_SIZE)
    }

    /// Returns the factors of the run's first or second half.
    ///
    /// # Safety
    /// The conditions of `at` hold.
    #[inline(always)]
    unsafe fn factors<S: Simd>(self, half: usize) -> GroupFactors<S> {
        let panel = self.panel;
        let group =
            if self.has_two_groups() { self.first_weight / HALF_RUN_SIZE + half } else { self.first_weight / RUN_SIZE };
        unsafe {
            let scales = self.load_factor::<S>(0, panel.group_scales_start, group);
            let offsets = match panel.layout.offset {
                BlockOffset::Stored => self.load_factor(panel.offset_start, panel.group_offsets_start, group),
                BlockOffset::ZeroPoint(code) => {
                    let negated_code = S::splat(-f32::from(code));
                    [scales[0].mul(negated_code), scales[1].mul(negated_code)]
                }
            };
            GroupFactors { scales, offsets }
        }
    }

    /// Loads the block's f16 field at `start`, times the group's number in the fields from `groups_start` on.
    ///
    /// # Safety
    /// The conditions of `at` hold, and the block has these fields.
    #[inline(always)]
    unsafe fn load_factor<S: Simd>(self, start: usize, groups_start: usize, group: usize) -> [S; 2] {
        unsafe {
            let halves = self.block.add(start).cast::<u16>();
            let low = S::load_f16(halves);
            let high = S::load_f16(halves.add(S::LANES));
            if self.panel.layout.group_size.is_none() {
                return [low, high];
            }
            let bytes = self.block.add(groups_start + group * 2 * S::LANES).cast::<i8>();
            [low.mul(S::load_i8(bytes)), high.mul(S::load_i8(bytes.add(S::LANES)))]
        }
    }

    /// Returns the codes of one quad for both vectors. Each lane has its row's four codes in its four bytes.
    ///
    /// # Safety
    /// The conditions of `at` hold, and a run has this quad.
    #[inline(always)]
    unsafe fn quad_codes<S: Simd>(self, quad: usize) -> [S; 2] {
        unsafe {
            let low = self.load_bits::<S>(CodePlace::of_low_bits(BITS, quad));
            let Some(place) = CodePlace::of_high_bits(BITS, quad) else { return low };
            let high = self.load_bits::<S>(place);
            [low[0].or_high_nibbles(high[0]), low[1].or_high_nibbles(high[1])]
        }
    }

    /// # Safety
    /// The conditions of `at` hold, and a run has this word.
    #[inline(always)]
    unsafe fn load_bits<S: Simd>(self, CodePlace { word, shift, mask }: CodePlace) -> [S; 2] {
        unsafe {
            let words = self.codes.cast::<f32>().add(word * 2 * S::LANES);
            [S::load(words).bit_field(shift, mask), S::load(words.add(S::LANES)).bit_field(shift, mask)]
        }
    }
}

impl<S: Simd> GroupFactors<S> {
    /// Returns the weights of one of the four depths of a quad.
    ///
    /// # Safety
    /// The CPU has the instruction set of `S`.
    #[inline(always)]
    unsafe fn weights(self, quad_codes: [S; 2], index: usize) -> [S; 2] {
        let shift = 8 * index as u32;
        unsafe {
            [
                quad_codes[0].bit_field(shift, 0xff).int_to_float().mul_add(self.scales[0], self.offsets[0]),
                quad_codes[1].bit_field(shift, 0xff).int_to_float().mul_add(self.scales[1], self.offsets[1]),
            ]
        }
    }
}

/// Does what `tile::accumulate` does, for panels that are laid out as `layout` says.
///
/// # Safety
/// `depth` is whole blocks, and each input is valid for it. `panels` is valid for `PANELS` panels of that depth, which
/// are laid out for `S` and have codes of `BITS` bits. The CPU has the instruction set of `S`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
pub(super) unsafe fn accumulate<S: Simd, const BITS: usize, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    inputs: [*const f32; ROWS],
    layout: &BlockPanel,
    panels: *const u8,
    depth: usize,
    prefetch_distance: usize,
) {
    let panel_bytes = layout.bytes(depth);
    for run_index in 0..depth / RUN_SIZE {
        let run_depth = run_index * RUN_SIZE;
        for panel in 0..PANELS {
            // SAFETY: every index is within the counts that the caller guarantees.
            unsafe {
                let run = Run::<BITS>::at::<S>(layout, panels.add(panel * panel_bytes), run_depth, prefetch_distance);
                let mut factors = run.factors::<S>(0);
                accumulate_half_run(sums, panel, inputs, run_depth, run, 0, factors);
                if run.has_two_groups() {
                    factors = run.factors(1);
                }
                accumulate_half_run(sums, panel, inputs, run_depth, run, 1, factors);
            }
        }
    }
}

/// Adds the products of the first or second half of a run, which starts at `run_depth`, to the sums of its panel.
///
/// # Safety
/// The conditions of `accumulate` hold, and the run is one of its panels'.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn accumulate_half_run<S: Simd, const BITS: usize, const ROWS: usize, const PANELS: usize>(
    sums: &mut [[[S; 2]; PANELS]; ROWS],
    panel: usize,
    inputs: [*const f32; ROWS],
    run_depth: usize,
    run: Run<BITS>,
    half: usize,
    factors: GroupFactors<S>,
) {
    for quad in half * QUADS_PER_HALF_RUN..(half + 1) * QUADS_PER_HALF_RUN {
        unsafe {
            let codes = run.quad_codes::<S>(quad);
            for index in 0..QUAD_SIZE {
                let [low, high] = factors.weights(codes, index);
                for row in 0..ROWS {
                    let input = S::splat(*inputs[row].add(run_depth + quad * QUAD_SIZE + index));
                    let sum = &mut sums[row][panel];
                    *sum = [input.mul_add(low, sum[0]), input.mul_add(high, sum[1])];
                }
            }
        }
    }
}

/// Writes some depths of the panel at `from` out as a panel of f32, for many tiles to share.
///
/// # Safety
/// `depths` is whole runs of the panel, which is laid out for `S`. `to` is valid for that many depths, and the CPU has
/// the instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn dequantize<S: Simd>(
    layout: &BlockPanel,
    from: *const u8,
    depths: Range<usize>,
    to: *mut [S; 2],
    prefetch_distance: usize,
) {
    for run_index in 0..depths.len() / RUN_SIZE {
        let depth = depths.start + run_index * RUN_SIZE;
        // SAFETY: the run is within `depths`, and is read with its own width of code.
        unsafe {
            let to = to.add(run_index * RUN_SIZE);
            match layout.layout.code_bits {
                4 => dequantize_run(Run::<4>::at::<S>(layout, from, depth, prefetch_distance), to),
                5 => dequantize_run(Run::<5>::at::<S>(layout, from, depth, prefetch_distance), to),
                6 => dequantize_run(Run::<6>::at::<S>(layout, from, depth, prefetch_distance), to),
                _ => dequantize_run(Run::<8>::at::<S>(layout, from, depth, prefetch_distance), to),
            }
        }
    }
}

/// # Safety
/// The conditions of `Run::at` hold, and `to` is valid for the depths of a run.
#[inline(always)]
unsafe fn dequantize_run<S: Simd, const BITS: usize>(run: Run<BITS>, to: *mut [S; 2]) {
    for half in 0..2 {
        unsafe {
            let factors = run.factors::<S>(half);
            for quad in half * QUADS_PER_HALF_RUN..(half + 1) * QUADS_PER_HALF_RUN {
                let codes = run.quad_codes::<S>(quad);
                for index in 0..QUAD_SIZE {
                    to.add(quad * QUAD_SIZE + index).write(factors.weights(codes, index));
                }
            }
        }
    }
}
