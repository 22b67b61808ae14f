//! Implements `Simd` with NEON, which every 64-bit Arm CPU has.

use std::arch::{aarch64::*, asm};

use super::{
    nf4_shuffle::{NF4_HIGH_BYTES, NF4_LOW_BYTES, zipped_nibble_index},
    vector::{Simd, intrinsics},
};

/// Four floats in a NEON register.
#[derive(Clone, Copy)]
pub(super) struct Neon(float32x4_t);

impl Neon {
    intrinsics! {
        // Widens the low and the high bfloat16 value of each word.
        fn split_bf16(bytes: uint8x16_t) -> [Self; 2] = {
            let words = vreinterpretq_u32_u8(bytes);
            let high = vandq_u32(words, vdupq_n_u32(!0xffff));
            [Self(vreinterpretq_f32_u32(vshlq_n_u32::<16>(words))), Self(vreinterpretq_f32_u32(high))]
        };
        // Looks up the level of the code in each byte.
        fn nf4_levels(codes: uint8x16_t) -> [[Self; 2]; 2] = {
            let low = vqtbl1q_u8(vld1q_u8(NF4_LOW_BYTES.as_ptr()), codes);
            let high = vqtbl1q_u8(vld1q_u8(NF4_HIGH_BYTES.as_ptr()), codes);
            [Self::split_bf16(vzip1q_u8(low, high)), Self::split_bf16(vzip2q_u8(low, high))]
        };
    }
}

impl Simd for Neon {
    const LANES: usize = 4;
    const MAX_TILE_ROWS: usize = 10;

    fn nibble_index(vector: usize, lane: usize) -> usize {
        zipped_nibble_index(vector, lane)
    }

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
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = Self::split_bf16(vld1q_u8(from.cast()));
        fn load_i8(from: *const i8) -> Self = {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            Self(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        };
        fn load_nf4(from: *const u8) -> [Self; 8] = {
            let bytes = vld1q_u8(from);
            let [[a, b], [c, d]] = Self::nf4_levels(vandq_u8(bytes, vdupq_n_u8(15)));
            let [[e, f], [g, h]] = Self::nf4_levels(vshrq_n_u8::<4>(bytes));
            [a, b, c, d, e, f, g, h]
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
