//! The traits between kernels and instruction sets: `Simd` for a vector of floats, and `SimdKernel` for work on them.

/// The largest number of lanes of any [`Simd`].
pub(in crate::engine::cpu) const MAX_LANES: usize = 16;

/// A vector of `f32` in one instruction set.
///
/// # Safety
/// Every method needs the CPU to have the instruction set. Pointers need not be aligned, but must
/// be valid for the elements that the method names.
pub(in crate::engine::cpu) trait Simd: Copy {
    const LANES: usize;
    /// The most rows that a matmul tile can have. It takes `2 * rows + 3` vector registers: two accumulators for each
    /// row, two vectors of weights and one broadcast input.
    const MAX_TILE_ROWS: usize;

    unsafe fn splat(value: f32) -> Self;
    /// Loads `LANES` floats.
    unsafe fn load(from: *const f32) -> Self;
    /// Loads `LANES` f16 values.
    unsafe fn load_f16(from: *const u16) -> Self;
    /// Loads `LANES` words of two bfloat16 values, and returns the low values and the high values.
    unsafe fn load_bf16_pairs(from: *const u32) -> [Self; 2];
    /// Loads `LANES` signed bytes.
    unsafe fn load_i8(from: *const i8) -> Self;
    /// Takes each lane as a 32-bit index below 16, and returns that entry of the table.
    unsafe fn look_up(self, table: &[f32; 16]) -> Self;
    /// Stores `LANES` floats.
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    unsafe fn max(self, other: Self) -> Self;
    unsafe fn min(self, other: Self) -> Self;
    /// Returns `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Shifts the bits of each lane left by 23, which moves the lowest eight into the exponent field.
    unsafe fn shift_to_exponent(self) -> Self;
    /// Takes each lane as a 32-bit word, and returns `(word >> shift) & mask`. The shift is below 32.
    unsafe fn bit_field(self, shift: u32, mask: u32) -> Self;
    /// Takes each lane as a 32-bit word, and returns `self | high << 4`.
    unsafe fn or_high_nibbles(self, high: Self) -> Self;
    /// Takes each lane as a signed 32-bit integer, and converts it to a float.
    unsafe fn int_to_float(self) -> Self;
    /// Returns the sum of the lanes.
    unsafe fn sum(self) -> f32;
    /// Returns the largest of the lanes.
    unsafe fn max_lane(self) -> f32;

    /// Returns `self`, and makes the compiler compute it before the next such value.
    ///
    /// A tile fills nearly all registers, and a compiler that reorders its arithmetic has to spill some of its sums.
    #[inline(always)]
    unsafe fn in_order(self) -> Self {
        self
    }

    /// Hints that an address will be read soon. The address need not be valid.
    #[inline(always)]
    unsafe fn prefetch(_address: *const u8) {}

    /// Returns the exponential of each lane. From -87 to 88 it has a relative error of 2e-7. A larger input counts as
    /// 88, and the result is exactly zero at -88 and below.
    #[inline(always)]
    unsafe fn exp(self) -> Self {
        const MAX_INPUT: f32 = 88.0;
        // Adding this rounds to an integer n, and leaves n + 127 in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32 + 127.0;
        // ln 2 is split in two, so that the product with the first part is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = -2.121_944_4e-4;
        unsafe {
            // exp(x) = 2^n * exp(remainder), where remainder = x - n ln 2.
            let x = Self::splat(MAX_INPUT).min(Self::splat(-MAX_INPUT).max(self));
            let biased_n = x.mul_add(Self::splat(std::f32::consts::LOG2_E), Self::splat(ROUNDER));
            let n = biased_n.add(Self::splat(-ROUNDER));
            let remainder = n.mul_add(Self::splat(-LN_2_LOW), n.mul_add(Self::splat(-LN_2_HIGH), x));

            let mut taylor_series = Self::splat(1.0 / 720.0);
            for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
                taylor_series = taylor_series.mul_add(remainder, Self::splat(coefficient));
            }
            taylor_series.mul(biased_n.shift_to_exponent())
        }
    }
}

/// The work of one op, cut into tasks that may run in parallel, and generic over the instruction set.
pub(in crate::engine::cpu) trait SimdKernel {
    fn task_count(&self) -> usize;

    /// Runs one task. An implementation must be `#[inline(always)]`, so that it gets its caller's target features.
    ///
    /// # Safety
    /// The CPU has the instruction set of `S`, and the conditions that the kernel's type states hold. `task` is below
    /// `task_count`, and no other thread runs the same task.
    unsafe fn run<S: Simd>(&self, task: usize);
}

/// Returns the dot product of `left` with the start of `right`. It panics if `right` is shorter.
///
/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
pub(in crate::engine::cpu) unsafe fn dot<S: Simd>(left: &[f32], right: &[f32]) -> f32 {
    let mut left_chunks = left.chunks_exact(S::LANES);
    let mut right_chunks = right[..left.len()].chunks_exact(S::LANES);
    // SAFETY: each chunk is a whole vector.
    let mut total = unsafe {
        let mut sums = S::splat(0.0);
        for (left, right) in (&mut left_chunks).zip(&mut right_chunks) {
            sums = S::load(left.as_ptr()).mul_add(S::load(right.as_ptr()), sums);
        }
        sums.sum()
    };
    for (left, right) in left_chunks.remainder().iter().zip(right_chunks.remainder()) {
        total += left * right;
    }
    total
}

/// Expands each `fn name(…) -> T = body;` to an unsafe method that is always inlined.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {
        $(
            #[inline(always)]
            unsafe fn $name($($parameters)*) $(-> $result)? {
                // SAFETY: the conditions of `Simd` are those of the intrinsics.
                unsafe { $body }
            }
        )*
    };
}
pub(super) use intrinsics;
