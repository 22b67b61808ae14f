//! The wgpu executor, which runs a program with WGSL compute shaders.
//!
//! Buffers, pipelines and bind groups are made once, when the executor is built. A step is then one upload, one submit
//! and one read-back.

mod adapter;
mod binding;
mod cache_pool;
mod compiler;
mod context;
mod dispatch;
mod executor;
mod kv_split;
mod lower;
mod panel_layout;
mod readback;
mod routes;
mod shader;
mod step_shape;
mod tensor;
mod timer;
mod tuning;
mod upload;
mod weights;

pub(crate) use self::adapter::GpuAdapter;
pub(super) use self::executor::GpuExecutor;
#[cfg(test)]
pub(super) use self::tuning::Tuning;
