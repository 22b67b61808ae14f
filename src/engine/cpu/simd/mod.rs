//! The few vector operations that the kernels need, and the choice of instruction set at run time.
//!
//! A kernel is written once, generic over [`Simd`], and inlined into one entry point for each instruction set. So
//! kernels put no vector code in closures, which would be compiled without that set's target features.

mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod nf4_shuffle;
mod portable;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use self::isa::Isa;
pub(super) use self::{
    isa::SimdLayout,
    vector::{MAX_LANES, Simd, SimdKernel, dot},
};
