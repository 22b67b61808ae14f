//! The few vector operations that the kernels need, and the choice of instruction set at run time.
//!
//! A kernel is written once, generic over [`Simd`], and inlined into one entry point for each
//! instruction set. So kernels use no closures, which would be compiled without those features.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

/// The most lanes of any [`Simd`].
pub(super) const WIDEST: usize = 16;

/// A vector of `f32`.
///
/// # Safety
/// Every method needs the CPU to have the instruction set. Pointers need not be aligned, but must
/// be valid for the elements that the method names.
pub(super) trait Simd: Copy {
    const LANES: usize;
    /// How many rows of two accumulators fit the registers, beside two weights and a broadcast.
    const TILE: usize;

    unsafe fn splat(value: f32) -> Self;
    /// `LANES` floats.
    unsafe fn load(from: *const f32) -> Self;
    /// `LANES` halves.
    unsafe fn load_f16(from: *const u16) -> Self;
    /// `LANES` pairs of bfloat16: the low halves of the words, and the high ones.
    unsafe fn load_bf16_pairs(from: *const u32) -> [Self; 2];
    /// `LANES` signed bytes.
    unsafe fn load_i8(from: *const i8) -> Self;
    /// The NF4 levels of `8 * LANES` nibbles, which lie where `nibble` says.
    unsafe fn load_nf4(from: *const u8) -> [Self; 8];
    /// `LANES` floats.
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    unsafe fn max(self, other: Self) -> Self;
    unsafe fn min(self, other: Self) -> Self;
    /// `self * by + plus`.
    unsafe fn mul_add(self, by: Self, plus: Self) -> Self;
    /// Moves the low bits of each lane into the exponent's place.
    unsafe fn shift_to_exponent(self) -> Self;
    unsafe fn sum(self) -> f32;
    unsafe fn largest(self) -> f32;

    /// The nibble, counted from the low one of the first byte, that `load_nf4` puts in this lane of this vector.
    fn nibble(vector: usize, lane: usize) -> usize {
        8 * lane + vector
    }

    /// A hint, for which any address will do.
    #[inline(always)]
    unsafe fn prefetch(_at: *const u8) {}

    /// Good to 2e-7 of the result, and exactly zero below -88.
    #[inline(always)]
    unsafe fn exp(self) -> Self {
        // Adding this rounds to an integer n, and leaves n + 127 in the low bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        unsafe {
            let x = Self::splat(88.0).min(Self::splat(-88.0).max(self));
            let biased = x.mul_add(Self::splat(std::f32::consts::LOG2_E), Self::splat(ROUNDER));
            let n = biased.add(Self::splat(-ROUNDER));
            // x - n ln 2, with ln 2 in two parts so that the first product is exact.
            let rest = n.mul_add(Self::splat(2.121_944_4e-4), n.mul_add(Self::splat(-355.0 / 512.0), x));
            let mut series = Self::splat(1.0 / 720.0);
            for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
                series = series.mul_add(rest, Self::splat(term));
            }
            series.mul(biased.shift_to_exponent())
        }
    }
}

/// Work that is generic over the instruction set.
pub(super) trait SimdKernel {
    /// Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The CPU has the instruction set of `S`, and the kernel's own conditions hold.
    unsafe fn run<S: Simd>(&self, task: usize);
}

/// What packing must know of a [`Simd`].
#[derive(Clone, Copy)]
pub(super) struct SimdLayout {
    pub lanes: usize,
    pub nibble: fn(usize, usize) -> usize,
}

impl SimdLayout {
    fn of<S: Simd>() -> Self {
        Self { lanes: S::LANES, nibble: S::nibble }
    }
}

/// The low bytes of NF4's levels and the high ones, as tables for a byte shuffle.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const NF4_BYTES: [[u8; 16]; 2] = {
    let (mut tables, mut code) = ([[0; 16]; 2], 0);
    while code < 16 {
        [tables[0][code], tables[1][code]] = crate::engine::weights::NF4_LEVELS[code].to_le_bytes();
        code += 1;
    }
    tables
};

/// Where nibbles lie if their levels are looked up by bytes, zipped within each 16 bytes, and split as bfloat16 pairs.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn zipped_nibble(vector: usize, lane: usize) -> usize {
    2 * (lane / 4 * 16 + vector / 2 % 2 * 8 + lane % 4 * 2 + vector % 2) + vector / 4
}

/// An instruction set that this CPU has: only [`Isa::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa(Set);

#[derive(Clone, Copy, Debug)]
enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Isa {
    /// The fastest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512, x86::has_avx2() && is_x86_feature_detected!("avx512f")),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx2, x86::has_avx2()),
            #[cfg(target_arch = "aarch64")]
            (Set::Neon, true),
            (Set::Portable, true),
        ];
        sets.into_iter().filter(|(_, present)| *present).map(|(set, _)| Self(set)).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    fn facts(self) -> (&'static str, SimdLayout) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => ("AVX-512", SimdLayout::of::<x86::Avx512>()),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => ("AVX2", SimdLayout::of::<x86::Avx2>()),
            #[cfg(target_arch = "aarch64")]
            Set::Neon => ("NEON", SimdLayout::of::<neon::Neon>()),
            Set::Portable => ("portable", SimdLayout::of::<portable::Portable>()),
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub(super) fn layout(self) -> SimdLayout {
        self.facts().1
    }

    /// # Safety
    /// The kernel's own conditions hold.
    pub(super) unsafe fn run(self, kernel: &impl SimdKernel, task: usize) {
        // SAFETY: an `Isa` exists only for a set that was detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Set::Avx512 => x86::run_avx512(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Set::Avx2 => x86::run_avx2(kernel, task),
                #[cfg(target_arch = "aarch64")]
                Set::Neon => kernel.run::<neon::Neon>(task),
                Set::Portable => kernel.run::<portable::Portable>(task),
            }
        }
    }
}

/// Implements methods of [`Simd`] that are each one expression of intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {
        $(
            #[inline(always)]
            unsafe fn $name($($parameters)*) $(-> $result)? {
                // SAFETY: the trait's conditions are those of the intrinsics.
                unsafe { $body }
            }
        )*
    };
}
use intrinsics;
