//! Detects which instruction sets the CPU has, and runs a kernel with one of them.

#[cfg(target_arch = "aarch64")]
use super::neon;
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};
use super::{
    integer::{InputWidth, IntegerKernel},
    portable::Portable,
    vector::{Simd, SimdKernel},
};

/// An instruction set that this CPU is known to have, as only [`Isa::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa {
    name: &'static str,
    vectors: Vectors,
    /// Whether the CPU has an instruction that multiplies integers and adds the products to a sum, such as VNNI.
    has_dot_product: bool,
}

#[derive(Clone, Copy, Debug)]
enum Vectors {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Isa {
    /// Returns the instruction sets that this CPU has, the fastest first.
    pub fn available() -> Vec<Self> {
        let plain = |name, vectors| Self { name, vectors, has_dot_product: false };
        let with_dot_product = |name, vectors| Self { name, vectors, has_dot_product: true };
        let sets = [
            #[cfg(target_arch = "x86_64")]
            avx512::has_vnni().then(|| with_dot_product("AVX-512 with VNNI", Vectors::Avx512)),
            #[cfg(target_arch = "x86_64")]
            avx512::is_present().then(|| plain("AVX-512", Vectors::Avx512)),
            #[cfg(target_arch = "x86_64")]
            avx2::has_vnni().then(|| with_dot_product("AVX2 with VNNI", Vectors::Avx2)),
            #[cfg(target_arch = "x86_64")]
            avx2::is_present().then(|| plain("AVX2", Vectors::Avx2)),
            #[cfg(target_arch = "aarch64")]
            neon::has_dot_product().then(|| with_dot_product("NEON with dot products", Vectors::Neon)),
            #[cfg(target_arch = "aarch64")]
            Some(plain("NEON", Vectors::Neon)),
            Some(plain("portable", Vectors::Portable)),
        ];
        sets.into_iter().flatten().collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub(in crate::engine::cpu) fn lanes(self) -> usize {
        match self.vectors {
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx512 => <avx512::Avx512>::LANES,
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx2 => <avx2::Avx2>::LANES,
            #[cfg(target_arch = "aarch64")]
            Vectors::Neon => <neon::Neon>::LANES,
            Vectors::Portable => Portable::LANES,
        }
    }

    /// Returns whether `run_integer` works.
    pub(in crate::engine::cpu) fn has_integer_kernels(self) -> bool {
        self.has_dot_product || self.has_integer_lookup()
    }

    /// Returns whether `IntegerSimd::look_up_quad` works, which needs multiplications of 16 bits.
    pub(in crate::engine::cpu) fn has_integer_lookup(self) -> bool {
        cfg!(target_arch = "x86_64") && !matches!(self.vectors, Vectors::Portable)
    }

    /// Runs one task of a kernel with this instruction set.
    ///
    /// # Safety
    /// The conditions of `SimdKernel::run` hold, apart from the one on the instruction set.
    pub(in crate::engine::cpu) unsafe fn run(self, kernel: &impl SimdKernel, task: usize) {
        // SAFETY: an `Isa` exists only for a set that was detected.
        unsafe {
            match self.vectors {
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx512 => avx512::run(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx2 => avx2::run(kernel, task),
                #[cfg(target_arch = "aarch64")]
                Vectors::Neon => kernel.run::<neon::Neon>(task),
                Vectors::Portable => kernel.run::<Portable>(task),
            }
        }
    }

    /// Does what `run` does, for a kernel with integer dot products. It panics unless `has_integer_kernels` is true.
    ///
    /// # Safety
    /// The conditions of `IntegerKernel::run` hold, apart from the one on the instruction set.
    pub(in crate::engine::cpu) unsafe fn run_integer(
        self,
        kernel: &impl IntegerKernel,
        width: InputWidth,
        task: usize,
    ) {
        // SAFETY: the caller's conditions are the same.
        unsafe {
            match width {
                InputWidth::Bits8 => self.run_with_words::<1>(kernel, task),
                InputWidth::Bits16 => self.run_with_words::<2>(kernel, task),
            }
        }
    }

    /// # Safety
    /// The conditions of `run_integer` hold.
    unsafe fn run_with_words<const WORDS: usize>(self, kernel: &impl IntegerKernel, task: usize) {
        // SAFETY: an `Isa` exists only for a set that was detected.
        unsafe {
            match self.vectors {
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx512 if self.has_dot_product => avx512::run_vnni::<WORDS>(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx512 => avx512::run_integer::<WORDS>(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx2 if self.has_dot_product => avx2::run_vnni::<WORDS>(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx2 => avx2::run_integer::<WORDS>(kernel, task),
                #[cfg(target_arch = "aarch64")]
                Vectors::Neon if self.has_dot_product => neon::run_integer::<WORDS>(kernel, task),
                _ => unreachable!("{} has no integer kernels", self.name),
            }
        }
    }
}
