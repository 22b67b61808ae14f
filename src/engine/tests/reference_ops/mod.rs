//! Computes the ops in plain f64 arithmetic, straight from their definitions, as the reference for the kernels.

mod executor;
mod experts;
mod linear_attention;
mod math;
mod rwkv;

pub(super) use self::executor::ReferenceExecutor;
