//! The CPU executor, which runs a program with SIMD kernels on a pool of threads.
//!
//! A kernel cuts one op into tasks, which write disjoint parts of the op's buffers through raw pointers. Two checks
//! make that sound: `Program::validate` when the executor is built, and `StepValidator::validate` before each step.
#![allow(unsafe_code, reason = "SIMD intrinsics, and tasks that write disjoint parts of one buffer")]

mod activations;
mod attention;
mod attention_partials;
mod attention_plan;
mod epilogue;
mod executor;
mod experts;
mod float_matmul;
mod integer_input;
mod integer_matmul;
mod integer_tile;
mod kv_cache;
mod launcher;
mod matmul;
mod matmul_task;
mod memory;
mod norm;
mod pack;
mod pool;
mod quantized_panel;
mod quantized_tile;
mod recurrent;
mod rope;
mod simd;
mod tile;
mod validate_step;

pub(super) use self::{executor::CpuExecutor, simd::Isa};
