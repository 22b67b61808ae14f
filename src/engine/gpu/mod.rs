//! The wgpu executor, which runs a program with WGSL compute shaders.
//!
//! Buffers, pipelines and bind groups are made once, when the executor is built. A step is then one upload, a few
//! submits and one read-back.

mod adapter;
mod attention_plan;
mod binding;
mod cache_pool;
mod compiled_program;
mod compiler;
mod context;
mod dispatch;
mod executor;
mod features;
mod kernel;
mod limits;
mod lower;
mod matmul_plan;
mod panel_layout;
mod pipeline;
mod program_memory;
mod readback;
mod routes;
mod scratch;
mod shader;
mod step_shape;
mod submits;
mod tensor;
mod timer;
mod timing;
mod tuning;
mod upload;
mod weights;

pub(crate) use self::adapter::GpuAdapter;
pub(super) use self::{
    context::{GpuContext, MatrixUnits},
    executor::GpuExecutor,
    features::AdapterFeatures,
    limits::{Limit, measure_limit},
    matmul_plan::{KernelUse, kernels_of_program},
    shader::shaders_digest,
    timing::KernelTimer,
    tuning::*,
};
