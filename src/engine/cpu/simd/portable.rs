//! Implements `Simd` with plain arrays, for any CPU. The compiler vectorizes what it can.

use std::array::from_fn;

use super::vector::{Simd, intrinsics};

/// Four floats in an array.
#[derive(Clone, Copy)]
pub(super) struct Portable([f32; 4]);

impl Portable {
    /// Combines two vectors lane by lane.
    #[inline(always)]
    fn zip_with(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}

#[allow(unused_unsafe, reason = "only the methods that take a pointer do anything unsafe here")]
impl Simd for Portable {
    const LANES: usize = 4;
    const MAX_TILE_ROWS: usize = 4;

    intrinsics! {
        fn splat(value: f32) -> Self = Self([value; 4]);
        fn load(from: *const f32) -> Self = Self(from.cast::<[f32; 4]>().read_unaligned());
        fn load_f16(from: *const u16) -> Self = Self(from.cast::<[half::f16; 4]>().read_unaligned().map(f32::from));
        fn load_bf16_pairs(from: *const u32) -> [Self; 2] = {
            let words = from.cast::<[u32; 4]>().read_unaligned();
            [Self(words.map(|word| f32::from_bits(word << 16))), Self(words.map(|word| f32::from_bits(word & !0xffff)))]
        };
        fn load_i8(from: *const i8) -> Self = Self(from.cast::<[i8; 4]>().read().map(f32::from));
        fn look_up(self, table: &[f32; 16]) -> Self = Self(self.0.map(|lane| table[lane.to_bits() as usize % 16]));
        fn store(self, to: *mut f32) = to.cast::<[f32; 4]>().write_unaligned(self.0);
        fn add(self, other: Self) -> Self = self.zip_with(other, |a, b| a + b);
        fn mul(self, other: Self) -> Self = self.zip_with(other, |a, b| a * b);
        fn div(self, other: Self) -> Self = self.zip_with(other, |a, b| a / b);
        fn max(self, other: Self) -> Self = self.zip_with(other, |a, b| if a > b { a } else { b });
        fn min(self, other: Self) -> Self = self.zip_with(other, |a, b| if a < b { a } else { b });
        fn mul_add(self, factor: Self, addend: Self) -> Self = self.mul(factor).add(addend);
        fn shift_to_exponent(self) -> Self = Self(self.0.map(|lane| f32::from_bits(lane.to_bits() << 23)));
        fn bit_field(self, shift: u32, mask: u32) -> Self =
            Self(self.0.map(|lane| f32::from_bits((lane.to_bits() >> shift) & mask)));
        fn or_high_nibbles(self, high: Self) -> Self =
            self.zip_with(high, |low, high| f32::from_bits(low.to_bits() | (high.to_bits() << 4)));
        fn int_to_float(self) -> Self = Self(self.0.map(|lane| lane.to_bits().cast_signed() as f32));
        fn sum(self) -> f32 = self.0.iter().sum();
        fn max_lane(self) -> f32 = self.0.into_iter().fold(f32::NEG_INFINITY, f32::max);
    }
}
