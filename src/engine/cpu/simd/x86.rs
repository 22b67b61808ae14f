//! Implements `Simd` with AVX2 (plus FMA and F16C) and with AVX-512, and holds the entry point of each.

use std::arch::x86_64::*;

use super::{
    nf4_shuffle::{NF4_HIGH_BYTES, NF4_LOW_BYTES, zipped_nibble_index},
    vector::{Simd, SimdKernel, intrinsics},
};
use crate::engine::weights::NF4_LEVELS;

pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

pub(super) fn has_avx512() -> bool {
    has_avx2() && is_x86_feature_detected!("avx512f")
}

/// Runs one task of a kernel, which is inlined here and so compiled for AVX2.
///
/// # Safety
/// `has_avx2` is true, and the other conditions of `SimdKernel::run` hold.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn run_avx2(kernel: &impl SimdKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx2>(task) }
}

/// Runs one task of a kernel, which is inlined here and so compiled for AVX-512.
///
/// # Safety
/// `has_avx512` is true, and the other conditions of `SimdKernel::run` hold.
#[target_feature(enable = "avx512f,avx2,fma,f16c")]
pub(super) unsafe fn run_avx512(kernel: &impl SimdKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx512>(task) }
}

/// Eight floats in an AVX register.
#[derive(Clone, Copy)]
pub(super) struct Avx2(__m256);

/// Reduces the eight lanes of a vector to one float, with an operation on four lanes.
macro_rules! reduce_lanes {
    ($combine:ident, $vector:expr) => {{
        let four = $combine(_mm256_castps256_ps128($vector), _mm256_extractf128_ps::<1>($vector));
        let two = $combine(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($combine(two, _mm_movehdup_ps(two)))
    }};
}

impl Avx2 {
    intrinsics! {
        // Widens the low and the high bfloat16 value of each word.
        fn split_bf16(words: __m256i) -> [Self; 2] = {
            let high = _mm256_and_si256(words, _mm256_set1_epi32(!0xffff));
            [Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))), Self(_mm256_castsi256_ps(high))]
        };
        // Looks up the level of the code in the low nibble of each byte.
        fn nf4_levels(bytes: __m256i) -> [[Self; 2]; 2] = {
            let codes = _mm256_and_si256(bytes, _mm256_set1_epi8(15));
            let low_table = _mm256_broadcastsi128_si256(_mm_loadu_si128(NF4_LOW_BYTES.as_ptr().cast()));
            let high_table = _mm256_broadcastsi128_si256(_mm_loadu_si128(NF4_HIGH_BYTES.as_ptr().cast()));
            let low = _mm256_shuffle_epi8(low_table, codes);
            let high = _mm256_shuffle_epi8(high_table, codes);
            [Self::split_bf16(_mm256_unpacklo_epi8(low, high)), Self::split_bf16(_mm256_unpackhi_epi8(low, high))]
        };
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const MAX_TILE_ROWS: usize = 6;

    fn nibble_index(vector: usize, lane: usize) -> usize {
        zipped_nibble_index(vector, lane)
    }

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        fn load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = Self::split_bf16(_mm256_loadu_si256(from.cast()));
        fn load_i8(from: *const i8) -> Self =
            Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))));
        fn load_nf4(from: *const u8) -> [Self; 8] = {
            let bytes = _mm256_loadu_si256(from.cast());
            let [[a, b], [c, d]] = Self::nf4_levels(bytes);
            let [[e, f], [g, h]] = Self::nf4_levels(_mm256_srli_epi16::<4>(bytes));
            [a, b, c, d, e, f, g, h]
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
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// Sixteen floats in an AVX-512 register.
#[derive(Clone, Copy)]
pub(super) struct Avx512(__m512);

impl Simd for Avx512 {
    const LANES: usize = 16;
    const MAX_TILE_ROWS: usize = 12;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn load(from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        fn load_f16(from: *const u16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = {
            let words = _mm512_loadu_si512(from.cast());
            let high = _mm512_and_si512(words, _mm512_set1_epi32(!0xffff));
            [Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))), Self(_mm512_castsi512_ps(high))]
        };
        fn load_i8(from: *const i8) -> Self =
            Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))));
        fn load_nf4(from: *const u8) -> [Self; 8] = {
            let table = _mm512_cvtepu16_epi32(_mm256_loadu_si256(NF4_LEVELS.as_ptr().cast()));
            let table = _mm512_castsi512_ps(_mm512_slli_epi32::<16>(table));
            let mut words = _mm512_loadu_si512(from.cast());
            let mut levels = [Self(table); 8];
            for level in &mut levels {
                // The permutation looks only at the low four bits of each lane.
                *level = Self(_mm512_permutexvar_ps(words, table));
                words = _mm512_srli_epi32::<4>(words);
            }
            levels
        };
        fn store(self, to: *mut f32) = _mm512_storeu_ps(to, self.0);
        fn add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm512_div_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn shift_to_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn bit_field(self, shift: u32, mask: u32) -> Self = {
            let shifted = _mm512_srlv_epi32(_mm512_castps_si512(self.0), _mm512_set1_epi32(shift as i32));
            Self(_mm512_castsi512_ps(_mm512_and_si512(shifted, _mm512_set1_epi32(mask as i32))))
        };
        fn or_high_nibbles(self, high: Self) -> Self = {
            let high = _mm512_slli_epi32::<4>(_mm512_castps_si512(high.0));
            Self(_mm512_castsi512_ps(_mm512_or_si512(_mm512_castps_si512(self.0), high)))
        };
        fn int_to_float(self) -> Self = Self(_mm512_cvtepi32_ps(_mm512_castps_si512(self.0)));
        fn sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
        fn max_lane(self) -> f32 = _mm512_reduce_max_ps(self.0);
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}
