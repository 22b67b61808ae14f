//! The few vector operations that the kernels need, and the choice of instruction set at run time.
//!
//! A kernel is written once, generic over [`Simd`], and inlined into one entry point for each instruction set. So
//! kernels put no vector code in closures, which would be compiled without that set's target features.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod integer;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod vector;

pub(crate) use self::isa::Isa;
pub(super) use self::{
    integer::{InputWidth, IntegerKernel, IntegerSimd},
    vector::{MAX_LANES, Simd, SimdKernel, dot},
};
