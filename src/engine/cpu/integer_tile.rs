//! Multiplies quantized panels by rounded inputs, with integer dot products.
//!
//! The products of a group of weights add up exactly, in 32 bits. The group's scale and offset are then applied in f32,
//! one group after the other. So a token gets the same bits alone, chunked or batched.

use std::mem::MaybeUninit;

use super::{
    integer_input::InputRun,
    quantized_panel::{CodeType, GroupFactors, QUADS_PER_HALF_RUN, QUADS_PER_RUN, Run},
    quantized_tile::NF4_VALUES,
    simd::IntegerSimd,
};

/// Each level of NF4 is a whole multiple of this. A run of the largest levels and inputs still fits 32 bits.
const NF4_UNIT: f32 = 1.0 / 2048.0;
/// The low bytes and the high bytes of those multiples.
const NF4_BYTES: [[u8; 16]; 2] = {
    let mut table = [[0; 16]; 2];
    let mut code = 0;
    while code < 16 {
        let multiple = (NF4_VALUES[code] / NF4_UNIT) as i16;
        assert!(multiple as f32 * NF4_UNIT == NF4_VALUES[code]);
        [table[0][code], table[1][code]] = multiple.to_le_bytes();
        code += 1;
    }
    table
};

/// One run of a panel, as integer dot products take it.
///
/// # Safety
/// Every method needs the conditions of `Run::at`, and a quad, a word or a half that a run has.
pub(super) trait IntegerRun<S: IntegerSimd>: Copy {
    /// Returns, for both vectors, the codes that one word of a quad's inputs multiplies.
    unsafe fn codes(self, quad: usize, word: usize) -> [S::Codes; 2];
    /// Returns what turns those codes into the weights of the run's first or second half.
    unsafe fn integer_factors(self, half: usize) -> GroupFactors<S>;
}

impl<S: IntegerSimd, C: CodeType> IntegerRun<S> for Run<'_, C> {
    #[inline(always)]
    unsafe fn codes(self, quad: usize, word: usize) -> [S::Codes; 2] {
        unsafe {
            let [low, high] = self.quad_codes::<S>(quad);
            if C::IS_NF4 {
                [low.look_up_quad(&NF4_BYTES)[word], high.look_up_quad(&NF4_BYTES)[word]]
            } else {
                [low.to_quad()[word], high.to_quad()[word]]
            }
        }
    }

    #[inline(always)]
    unsafe fn integer_factors(self, half: usize) -> GroupFactors<S> {
        unsafe {
            let mut factors = self.factors::<S>(half);
            for (scales, offsets) in factors.scales.iter_mut().zip(&mut factors.offsets) {
                if C::IS_NF4 {
                    *scales = scales.mul(S::splat(NF4_UNIT));
                } else if S::CODE_BIAS != 0.0 {
                    *offsets = scales.mul_add(S::splat(S::CODE_BIAS), *offsets);
                }
            }
            factors
        }
    }
}

/// A run that is decoded once, for many tiles to share.
pub(super) struct DecodedRun<S: IntegerSimd> {
    /// The layout is `[quad, word, vector]`, and only `S::WORDS` words are written.
    codes: [[MaybeUninit<[S::Codes; 2]>; 2]; QUADS_PER_RUN],
    factors: [GroupFactors<S>; 2],
}

impl<S: IntegerSimd> DecodedRun<S> {
    /// Writes the run to `to`.
    ///
    /// # Safety
    /// The conditions of `Run::at` hold, and `to` is valid for writing.
    #[inline(always)]
    pub unsafe fn write(to: *mut Self, run: impl IntegerRun<S>, has_two_groups: bool) {
        unsafe {
            for quad in 0..QUADS_PER_RUN {
                for word in 0..S::WORDS {
                    (*to).codes[quad][word] = MaybeUninit::new(run.codes(quad, word));
                }
            }
            let first = run.integer_factors(0);
            (*to).factors = [first, if has_two_groups { run.integer_factors(1) } else { first }];
        }
    }
}

impl<S: IntegerSimd> IntegerRun<S> for &DecodedRun<S> {
    #[inline(always)]
    unsafe fn codes(self, quad: usize, word: usize) -> [S::Codes; 2] {
        unsafe { self.codes[quad][word].assume_init() }
    }

    #[inline(always)]
    unsafe fn integer_factors(self, half: usize) -> GroupFactors<S> {
        self.factors[half]
    }
}

/// Adds the products of a run with the same run of `ROWS` input rows to the totals of those rows.
///
/// # Safety
/// The conditions of `IntegerRun` hold, and `totals` and `inputs` are valid for `ROWS` items. `has_two_groups` is true
/// if the run's halves are different groups.
#[inline(always)]
pub(super) unsafe fn accumulate_run<S: IntegerSimd, const ROWS: usize>(
    totals: *mut [S; 2],
    inputs: *const InputRun,
    run: impl IntegerRun<S>,
    has_two_groups: bool,
) {
    unsafe {
        let mut sums = [[S::zero_sums(); 2]; ROWS];
        add_half_run::<S, ROWS>(&mut sums, inputs, run, 0);
        let mut last_group = Group::WholeRun;
        if has_two_groups {
            add_to_totals::<S, ROWS>(totals, &sums, inputs, run.integer_factors(0), Group::FirstHalf);
            sums = [[S::zero_sums(); 2]; ROWS];
            last_group = Group::SecondHalf;
        }
        add_half_run::<S, ROWS>(&mut sums, inputs, run, 1);
        add_to_totals::<S, ROWS>(totals, &sums, inputs, run.integer_factors(1), last_group);
    }
}

/// The part of a run that shares one scale and one offset.
#[derive(Clone, Copy)]
enum Group {
    WholeRun,
    FirstHalf,
    SecondHalf,
}

/// # Safety
/// The conditions of `accumulate_run` hold.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn add_half_run<S: IntegerSimd, const ROWS: usize>(
    sums: &mut [[S::Sums; 2]; ROWS],
    inputs: *const InputRun,
    run: impl IntegerRun<S>,
    half: usize,
) {
    for quad in half * QUADS_PER_HALF_RUN..(half + 1) * QUADS_PER_HALF_RUN {
        for word in 0..S::WORDS {
            unsafe {
                let [low, high] = run.codes(quad, word);
                for row in 0..ROWS {
                    let input = S::splat(f32::from_bits((*inputs.add(row)).quads[quad][word]));
                    sums[row][0] = S::add_products(sums[row][0], low, word, input);
                    sums[row][1] = S::add_products(sums[row][1], high, word, input);
                }
            }
        }
    }
}

/// Scales the sums of a group, and adds them and the group's offsets to the totals.
///
/// # Safety
/// The conditions of `accumulate_run` hold.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges unroll at every optimization level")]
unsafe fn add_to_totals<S: IntegerSimd, const ROWS: usize>(
    totals: *mut [S; 2],
    sums: &[[S::Sums; 2]; ROWS],
    inputs: *const InputRun,
    factors: GroupFactors<S>,
    group: Group,
) {
    for row in 0..ROWS {
        unsafe {
            let input = &*inputs.add(row);
            let input_sum = S::splat(match group {
                Group::WholeRun => input.sum,
                Group::FirstHalf => input.half_sums[0],
                Group::SecondHalf => input.half_sums[1],
            });
            for vector in 0..2 {
                let total = &mut (*totals.add(row))[vector];
                let scales = factors.scales[vector].mul(S::splat(input.scale));
                let with_offsets = factors.offsets[vector].mul_add(input_sum, *total);
                *total = S::from_sums(sums[row][vector]).mul_add(scales, with_offsets);
            }
        }
    }
}
