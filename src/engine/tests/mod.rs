//! Tests whole executors, and the engine above them.

mod caching;
mod device;
mod families;
mod files;
mod grammars;
mod kernels;
mod model_copy;
mod programs;
mod reference;
mod reference_ops;
mod requests;
mod support;
