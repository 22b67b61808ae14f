//! Tests whole executors, and the engine above them.

mod caching;
mod device;
mod files;
mod grammars;
mod kernels;
mod programs;
mod reference;
mod reference_ops;
mod requests;
mod structured;
mod support;
