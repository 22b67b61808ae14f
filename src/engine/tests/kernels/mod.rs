//! Tests every kernel of both executors against plain arithmetic, and the validation that guards the kernels.

mod attention;
mod backends;
mod block_formats;
mod comparison;
mod experts;
mod hybrid;
mod integer_matmul;
mod invalid_programs;
mod invalid_steps;
mod matmul;
mod rwkv;
mod tasks;
mod top_k;
