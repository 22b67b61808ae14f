//! Detects which instruction sets the CPU has, and runs a kernel with one of them.

#[cfg(target_arch = "aarch64")]
use super::neon;
#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{
    portable,
    vector::{Simd, SimdKernel},
};

/// What weight packing must know about an instruction set.
#[derive(Clone, Copy)]
pub(in crate::engine::cpu) struct SimdLayout {
    pub lanes: usize,
    /// The set's `Simd::nibble_index`.
    pub nibble_index: fn(usize, usize) -> usize,
}

impl SimdLayout {
    fn of<S: Simd>() -> Self {
        Self { lanes: S::LANES, nibble_index: S::nibble_index }
    }
}

/// An instruction set that this CPU is known to have, as only [`Isa::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa(InstructionSet);

#[derive(Clone, Copy, Debug)]
enum InstructionSet {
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
        let sets = [
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::Avx512, x86::has_avx512()),
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::Avx2, x86::has_avx2()),
            #[cfg(target_arch = "aarch64")]
            (InstructionSet::Neon, true),
            (InstructionSet::Portable, true),
        ];
        sets.into_iter().filter(|(_, is_present)| *is_present).map(|(set, _)| Self(set)).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => "AVX2",
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => "NEON",
            InstructionSet::Portable => "portable",
        }
    }

    pub(in crate::engine::cpu) fn layout(self) -> SimdLayout {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => SimdLayout::of::<x86::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => SimdLayout::of::<x86::Avx2>(),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => SimdLayout::of::<neon::Neon>(),
            InstructionSet::Portable => SimdLayout::of::<portable::Portable>(),
        }
    }

    /// Runs one task of a kernel with this instruction set.
    ///
    /// # Safety
    /// The conditions of `SimdKernel::run` hold, apart from the one on the instruction set.
    pub(in crate::engine::cpu) unsafe fn run(self, kernel: &impl SimdKernel, task: usize) {
        // SAFETY: an `Isa` exists only for a set that was detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx512 => x86::run_avx512(kernel, task),
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx2 => x86::run_avx2(kernel, task),
                #[cfg(target_arch = "aarch64")]
                InstructionSet::Neon => kernel.run::<neon::Neon>(task),
                InstructionSet::Portable => kernel.run::<portable::Portable>(task),
            }
        }
    }
}
