//! Tests whole executors, and the engine above them.

mod caching;
mod capacity;
mod device;
mod families;
mod files;
mod gguf;
mod grammars;
mod kernels;
mod model_copy;
mod narrow_kernels;
mod qwen3_5;
mod reference;
mod reference_ops;
mod requests;
mod structured;
mod support;
