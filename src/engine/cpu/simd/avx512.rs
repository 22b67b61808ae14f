//! Implements `Simd` and `IntegerSimd` with AVX-512, and with its VNNI where the CPU has it.

use std::arch::{asm, x86_64::*};

use super::{
    avx2,
    integer::{IntegerKernel, IntegerSimd, arrange_x86_inputs},
    vector::{Simd, SimdKernel, intrinsics},
};

pub(super) fn is_present() -> bool {
    avx2::is_present() && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")
}

pub(super) fn has_vnni() -> bool {
    is_present() && is_x86_feature_detected!("avx512vnni")
}

/// Runs one task of a kernel, which is inlined here and so compiled for AVX-512.
///
/// # Safety
/// `is_present` is true, and the other conditions of `SimdKernel::run` hold.
#[target_feature(enable = "avx512f,avx512bw,avx2,fma,f16c")]
pub(super) unsafe fn run(kernel: &impl SimdKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx512>(task) }
}

/// Runs one task of a kernel, which is inlined here and so compiled for AVX-512.
///
/// # Safety
/// `is_present` is true, and the other conditions of `IntegerKernel::run` hold.
#[target_feature(enable = "avx512f,avx512bw,avx2,fma,f16c")]
pub(super) unsafe fn run_integer<const WORDS: usize>(kernel: &impl IntegerKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx512<false, WORDS>>(task) }
}

/// Runs one task of a kernel, which is inlined here and so compiled for VNNI.
///
/// # Safety
/// `has_vnni` is true, and the other conditions of `IntegerKernel::run` hold.
#[target_feature(enable = "avx512f,avx512bw,avx2,fma,f16c,avx512vnni")]
pub(super) unsafe fn run_vnni<const WORDS: usize>(kernel: &impl IntegerKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Avx512<true, WORDS>>(task) }
}

/// Sixteen floats in an AVX-512 register. The parameters choose among the integer dot products.
#[derive(Clone, Copy)]
pub(super) struct Avx512<const VNNI: bool = false, const WORDS: usize = 2>(__m512);

impl<const VNNI: bool, const WORDS: usize> Simd for Avx512<VNNI, WORDS> {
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
        fn look_up(self, table: &[f32; 16]) -> Self =
            Self(_mm512_permutexvar_ps(_mm512_castps_si512(self.0), _mm512_loadu_ps(table.as_ptr())));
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
        fn in_order(self) -> Self = Self(_mm512_castsi512_ps(keep_in_order(_mm512_castps_si512(self.0))));
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// Implements `Simd::in_order`.
#[inline]
#[target_feature(enable = "avx512f")]
fn keep_in_order(mut sums: __m512i) -> __m512i {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl<const VNNI: bool, const WORDS: usize> IntegerSimd for Avx512<VNNI, WORDS> {
    type Codes = __m512i;
    type Sums = __m512i;

    const WORDS: usize = WORDS;
    const MAX_INTEGER_TILE_ROWS: usize = 8;

    #[inline(always)]
    fn arrange_inputs(inputs: [i32; 4]) -> [u32; 2] {
        arrange_x86_inputs::<WORDS>(inputs)
    }

    intrinsics! {
        fn to_quad(self) -> [Self::Codes; 2] = {
            let bytes = _mm512_castps_si512(self.0);
            match WORDS {
                1 => [bytes; 2],
                _ => [_mm512_and_si512(bytes, _mm512_set1_epi16(0xff)), _mm512_srli_epi16::<8>(bytes)],
            }
        };
        fn look_up_quad(self, table: &[[u8; 16]; 2]) -> [Self::Codes; 2] = {
            const HIGH_BYTES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
            let indices = _mm512_castps_si512(self.0);
            let low = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table[0].as_ptr().cast())), indices);
            let high = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table[1].as_ptr().cast())), indices);
            [
                _mm512_mask_blend_epi8(HIGH_BYTES, low, _mm512_slli_epi16::<8>(high)),
                _mm512_mask_blend_epi8(HIGH_BYTES, _mm512_srli_epi16::<8>(low), high),
            ]
        };
        fn zero_sums() -> Self::Sums = _mm512_setzero_si512();
        fn add_products(sums: Self::Sums, codes: Self::Codes, _word: usize, inputs: Self) -> Self::Sums = {
            let inputs = _mm512_castps_si512(inputs.0);
            keep_in_order(match WORDS {
                1 if VNNI => _mm512_dpbusd_epi32(sums, codes, inputs),
                1 => _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, inputs)),
                _ if VNNI => _mm512_dpwssd_epi32(sums, codes, inputs),
                _ => _mm512_add_epi32(sums, _mm512_madd_epi16(codes, inputs)),
            })
        };
        fn from_sums(sums: Self::Sums) -> Self = {
            let has_two_halves = WORDS == 1 && !VNNI;
            Self(_mm512_cvtepi32_ps(if has_two_halves { _mm512_madd_epi16(sums, _mm512_set1_epi16(1)) } else { sums }))
        };
    }
}
