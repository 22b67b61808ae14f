//! Implements `Simd` with NEON, which every 64-bit Arm CPU has, and `IntegerSimd` with its dot product extension.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use super::{
    integer::{IntegerKernel, IntegerSimd},
    vector::{Simd, intrinsics},
};

pub(super) fn has_dot_product() -> bool {
    is_aarch64_feature_detected!("dotprod")
}

/// Runs one task of a kernel, which is inlined here and so compiled for the dot product extension.
///
/// # Safety
/// `has_dot_product` is true, and the other conditions of `IntegerKernel::run` hold.
#[target_feature(enable = "dotprod")]
pub(super) unsafe fn run_integer<const WORDS: usize>(kernel: &impl IntegerKernel, task: usize) {
    // SAFETY: the caller's conditions are the same.
    unsafe { kernel.run::<Neon<WORDS>>(task) }
}

/// Four floats in a NEON register.
#[derive(Clone, Copy)]
pub(super) struct Neon<const WORDS: usize = 2>(float32x4_t);

impl<const WORDS: usize> Simd for Neon<WORDS> {
    const LANES: usize = 4;
    const MAX_TILE_ROWS: usize = 10;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        fn load(from: *const f32) -> Self = Self(vld1q_f32(from));
        fn load_f16(from: *const u16) -> Self = {
            let widened: float32x4_t;
            asm!(
                "fcvtl {0:v}.4s, {1:v}.4h",
                lateout(vreg) widened,
                in(vreg) vld1_u16(from),
                options(pure, nomem, nostack),
            );
            Self(widened)
        };
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = {
            let words = vreinterpretq_u32_u8(vld1q_u8(from.cast()));
            let high = vandq_u32(words, vdupq_n_u32(!0xffff));
            [Self(vreinterpretq_f32_u32(vshlq_n_u32::<16>(words))), Self(vreinterpretq_f32_u32(high))]
        };
        fn load_i8(from: *const i8) -> Self = {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            Self(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        };
        fn look_up(self, table: &[f32; 16]) -> Self = {
            // The instruction looks up bytes, so each index becomes those of its float's four bytes.
            let byte_indices = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), vreinterpretq_u32_f32(self.0), 0x0404_0404);
            let bytes = vqtbl4q_u8(vld1q_u8_x4(table.as_ptr().cast()), vreinterpretq_u8_u32(byte_indices));
            Self(vreinterpretq_f32_u8(bytes))
        };
        fn store(self, to: *mut f32) = vst1q_f32(to, self.0);
        fn add(self, other: Self) -> Self = Self(vaddq_f32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_f32(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn shift_to_exponent(self) -> Self =
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))));
        fn bit_field(self, shift: u32, mask: u32) -> Self = {
            let shifted = vshlq_u32(vreinterpretq_u32_f32(self.0), vdupq_n_s32(-(shift as i32)));
            Self(vreinterpretq_f32_u32(vandq_u32(shifted, vdupq_n_u32(mask))))
        };
        fn or_high_nibbles(self, high: Self) -> Self = {
            let high = vshlq_n_u32::<4>(vreinterpretq_u32_f32(high.0));
            Self(vreinterpretq_f32_u32(vorrq_u32(vreinterpretq_u32_f32(self.0), high)))
        };
        fn int_to_float(self) -> Self = Self(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0)));
        fn sum(self) -> f32 = vaddvq_f32(self.0);
        fn max_lane(self) -> f32 = vmaxvq_f32(self.0);
    }
}

/// Adds to each lane the dot product of its four signed bytes in `left` and in `right`.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: int32x4_t, left: int8x16_t, right: uint32x4_t) -> int32x4_t {
    // SAFETY: the instruction uses only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums,
            in(vreg) left,
            in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const WORDS: usize> IntegerSimd for Neon<WORDS> {
    type Codes = int8x16_t;
    /// These are the sums with the inputs' low bytes, and those with their high bytes.
    type Sums = [int32x4_t; 2];

    const WORDS: usize = WORDS;
    const MAX_INTEGER_TILE_ROWS: usize = 6;
    const CODE_BIAS: f32 = 128.0;

    #[inline(always)]
    fn arrange_inputs(inputs: [i32; 4]) -> [u32; 2] {
        // A low byte counts as signed, so the high byte is one larger wherever the low one is negative.
        let low_bytes = inputs.map(|input| input as u8);
        let high_bytes = inputs.map(|input| (input.wrapping_add(128) >> 8) as u8);
        [u32::from_le_bytes(low_bytes), u32::from_le_bytes(high_bytes)]
    }

    unsafe fn look_up_quad(self, _table: &[[u8; 16]; 2]) -> [Self::Codes; 2] {
        unreachable!("the dot product of NEON takes no codes of 16 bits")
    }

    intrinsics! {
        fn to_quad(self) -> [Self::Codes; 2] = [veorq_s8(vreinterpretq_s8_f32(self.0), vdupq_n_s8(i8::MIN)); 2];
        fn zero_sums() -> Self::Sums = [vdupq_n_s32(0); 2];
        fn add_products(sums: Self::Sums, codes: Self::Codes, word: usize, inputs: Self) -> Self::Sums = {
            let mut sums = sums;
            sums[word] = signed_dot(sums[word], codes, vreinterpretq_u32_f32(inputs.0));
            sums
        };
        fn from_sums(sums: Self::Sums) -> Self = Self(vcvtq_f32_s32(vaddq_s32(sums[0], vshlq_n_s32::<8>(sums[1]))));
    }
}
