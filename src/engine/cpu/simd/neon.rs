//! NEON, which every 64-bit Arm CPU has.

use std::arch::{aarch64::*, asm};

use super::{Simd, intrinsics};

#[derive(Clone, Copy)]
pub(super) struct Neon(float32x4_t);

impl Simd for Neon {
    const LANES: usize = 4;
    const TILE: usize = 10;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        fn load(from: *const f32) -> Self = Self(vld1q_f32(from));
        fn load_f16(from: *const u16) -> Self = {
            let wide: float32x4_t;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) vld1_u16(from), options(pure, nomem, nostack));
            Self(wide)
        };
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = {
            let words = vld1q_u32(from);
            let high = vandq_u32(words, vdupq_n_u32(!0xffff));
            [Self(vreinterpretq_f32_u32(vshlq_n_u32::<16>(words))), Self(vreinterpretq_f32_u32(high))]
        };
        fn store(self, to: *mut f32) = vst1q_f32(to, self.0);
        fn add(self, other: Self) -> Self = Self(vaddq_f32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_f32(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn mul_add(self, by: Self, plus: Self) -> Self = Self(vfmaq_f32(plus.0, self.0, by.0));
        fn shift_to_exponent(self) -> Self =
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))));
        fn sum(self) -> f32 = vaddvq_f32(self.0);
        fn largest(self) -> f32 = vmaxvq_f32(self.0);
    }
}
