//! Implements `Simd` and `IntegerSimd` with AVX2, FMA and F16C, and with AVX-VNNI where the CPU has it.

use std::arch::{asm, x86_64::*};

use super::{
    integer::{IntegerKernel, IntegerSimd, arrange_x86_inputs},
    vector::{Simd, SimdKernel, intrinsics},
};

pub(super) fn is_present() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

pub(super) fn has_vnni() -> bool {
    is_present() && is_x86_feature_detected!("avxvnni")
}

/// Runs one task of a kernel, which is inlined here and so compiled for AVX2.
///
/// # Safety
/// `is_present` is true, and the other conditions of `SimdKernel::run` hold.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn run(kernel: &impl SimdKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx2>(task) }
}

/// Runs one task of a kernel, which is inlined here and so compiled for AVX2.
///
/// # Safety
/// `is_present` is true, and the other conditions of `IntegerKernel::run` hold.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn run_integer<const WORDS: usize>(kernel: &impl IntegerKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx2<false, WORDS>>(task) }
}

/// Runs one task of a kernel, which is inlined here and so compiled for VNNI.
///
/// # Safety
/// `has_vnni` is true, and the other conditions of `IntegerKernel::run` hold.
#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
pub(super) unsafe fn run_vnni<const WORDS: usize>(kernel: &impl IntegerKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx2<true, WORDS>>(task) }
}

/// Eight floats in an AVX register. The parameters choose among the integer dot products.
#[derive(Clone, Copy)]
pub(super) struct Avx2<const VNNI: bool = false, const WORDS: usize = 2>(__m256);

/// Reduces the eight lanes of a vector to one float, with an operation on four lanes.
macro_rules! reduce_lanes {
    ($combine:ident, $vector:expr) => {{
        let four = $combine(_mm256_castps256_ps128($vector), _mm256_extractf128_ps::<1>($vector));
        let two = $combine(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($combine(two, _mm_movehdup_ps(two)))
    }};
}

impl<const VNNI: bool, const WORDS: usize> Simd for Avx2<VNNI, WORDS> {
    const LANES: usize = 8;
    const MAX_TILE_ROWS: usize = 6;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        fn load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = {
            let words = _mm256_loadu_si256(from.cast());
            let high = _mm256_and_si256(words, _mm256_set1_epi32(!0xffff));
            [Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))), Self(_mm256_castsi256_ps(high))]
        };
        fn load_i8(from: *const i8) -> Self =
            Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))));
        fn look_up(self, table: &[f32; 16]) -> Self = {
            let indices = _mm256_castps_si256(self.0);
            let low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table.as_ptr()), indices);
            let high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table.as_ptr().add(8)), indices);
            Self(_mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32::<28>(indices))))
        };
        fn store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm256_div_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn shift_to_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn bit_field(self, shift: u32, mask: u32) -> Self = {
            let shifted = _mm256_srlv_epi32(_mm256_castps_si256(self.0), _mm256_set1_epi32(shift as i32));
            Self(_mm256_castsi256_ps(_mm256_and_si256(shifted, _mm256_set1_epi32(mask as i32))))
        };
        fn or_high_nibbles(self, high: Self) -> Self = {
            let high = _mm256_slli_epi32::<4>(_mm256_castps_si256(high.0));
            Self(_mm256_castsi256_ps(_mm256_or_si256(_mm256_castps_si256(self.0), high)))
        };
        fn int_to_float(self) -> Self = Self(_mm256_cvtepi32_ps(_mm256_castps_si256(self.0)));
        fn sum(self) -> f32 = reduce_lanes!(_mm_add_ps, self.0);
        fn max_lane(self) -> f32 = reduce_lanes!(_mm_max_ps, self.0);
        fn in_order(self) -> Self = Self(_mm256_castsi256_ps(keep_in_order(_mm256_castps_si256(self.0))));
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// Implements `Simd::in_order`.
#[inline]
#[target_feature(enable = "avx2")]
fn keep_in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl<const VNNI: bool, const WORDS: usize> IntegerSimd for Avx2<VNNI, WORDS> {
    type Codes = __m256i;
    type Sums = __m256i;

    const WORDS: usize = WORDS;
    const MAX_INTEGER_TILE_ROWS: usize = 6;

    #[inline(always)]
    fn arrange_inputs(inputs: [i32; 4]) -> [u32; 2] {
        arrange_x86_inputs::<WORDS>(inputs)
    }

    intrinsics! {
        fn to_quad(self) -> [Self::Codes; 2] = {
            let bytes = _mm256_castps_si256(self.0);
            match WORDS {
                1 => [bytes; 2],
                _ => [_mm256_and_si256(bytes, _mm256_set1_epi16(0xff)), _mm256_srli_epi16::<8>(bytes)],
            }
        };
        fn look_up_quad(self, table: &[[u8; 16]; 2]) -> [Self::Codes; 2] = {
            let indices = _mm256_castps_si256(self.0);
            let low_table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table[0].as_ptr().cast()));
            let high_table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table[1].as_ptr().cast()));
            let low = _mm256_shuffle_epi8(low_table, indices);
            let high = _mm256_shuffle_epi8(high_table, indices);
            let high_bytes = _mm256_set1_epi16(!0xff);
            [
                _mm256_blendv_epi8(low, _mm256_slli_epi16::<8>(high), high_bytes),
                _mm256_blendv_epi8(_mm256_srli_epi16::<8>(low), high, high_bytes),
            ]
        };
        fn zero_sums() -> Self::Sums = _mm256_setzero_si256();
        fn add_products(sums: Self::Sums, codes: Self::Codes, _word: usize, inputs: Self) -> Self::Sums = {
            let inputs = _mm256_castps_si256(inputs.0);
            keep_in_order(match WORDS {
                1 if VNNI => _mm256_dpbusd_avx_epi32(sums, codes, inputs),
                1 => _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, inputs)),
                _ if VNNI => _mm256_dpwssd_avx_epi32(sums, codes, inputs),
                _ => _mm256_add_epi32(sums, _mm256_madd_epi16(codes, inputs)),
            })
        };
        fn from_sums(sums: Self::Sums) -> Self = {
            let has_two_halves = WORDS == 1 && !VNNI;
            Self(_mm256_cvtepi32_ps(if has_two_halves { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) } else { sums }))
        };
    }
}
