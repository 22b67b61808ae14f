//! Allocates all that a program needs on a device, and uploads its weights.

use std::sync::Arc;

use super::{
    cache_pool::CachePool,
    context::{GpuContext, OutOfDeviceMemory},
    matmul_plan::MatmulPlanner,
    readback::Readback,
    routes::RouteBuffers,
    scratch::Scratch,
    tensor::GpuTensor,
    tuning::Tuning,
    upload::StepUpload,
    weights::GpuWeights,
};
use crate::{
    engine::{
        capacity::{Capacity, model_too_large},
        config::Precision,
        program::{Program, Rows},
    },
    error::Result,
};

/// A program with its memory on one device.
pub(super) struct ProgramMemory {
    /// The program has passed `Program::validate`.
    pub program: Arc<Program>,
    /// The part of the requested capacity that the device had room for.
    pub capacity: Capacity,
    /// The memory of each of the program's buffers.
    pub activations: Vec<GpuTensor>,
    /// The weights of each op.
    pub weights: Vec<GpuWeights>,
    pub cache_pool: CachePool,
    /// Only a program with experts has these buffers.
    pub routes: Option<RouteBuffers>,
    /// There is one of these for each tuning that the memory was allocated for.
    pub scratch: Vec<Scratch>,
    pub upload: StepUpload,
    pub readback: Readback,
}

impl ProgramMemory {
    /// Validates the program, and allocates for each of `tunings`. The first decides the layout of the weights.
    pub fn new(context: &GpuContext, tunings: &[Tuning], program: &Arc<Program>, requested: Capacity) -> Result<Self> {
        program.validate()?;
        let out_of_memory = |OutOfDeviceMemory(cause)| model_too_large(program, &context.name, &cause);

        let activations = allocate_activations(context, program, requested).map_err(out_of_memory)?;
        let vocabulary = program.buffers[program.logits].width;
        let readback = Readback::new(context, requested.rows(Rows::Sampled), vocabulary).map_err(out_of_memory)?;
        let routes = RouteBuffers::new(context, program, requested).map_err(out_of_memory)?;
        let upload =
            StepUpload::new(context, program, requested, &activations[program.input]).map_err(out_of_memory)?;
        let mut weights = Vec::new();
        for op in &program.ops {
            weights.push(GpuWeights::upload(context, op, tunings[0].weight_layout, out_of_memory)?);
        }
        let mut scratch = Vec::new();
        for tuning in tunings {
            let planner = MatmulPlanner { program, tuning, capacity: requested };
            scratch.push(Scratch::new(context, planner, &weights).map_err(out_of_memory)?);
        }
        // The cache comes last, as it shrinks to the memory that is left.
        let (cache_pool, capacity) = CachePool::allocate(context, program, requested)?;
        Ok(Self {
            program: program.clone(),
            capacity,
            activations,
            weights,
            cache_pool,
            routes,
            scratch,
            upload,
            readback,
        })
    }
}

fn allocate_activations(
    context: &GpuContext,
    program: &Program,
    capacity: Capacity,
) -> Result<Vec<GpuTensor>, OutOfDeviceMemory> {
    let mut tensors = Vec::new();
    for buffer in &program.buffers {
        let precision = if buffer.is_f32 { Precision::Fp32 } else { capacity.precision };
        tensors.push(GpuTensor::zeroed(context, capacity.rows(buffer.rows), buffer.width, precision)?);
    }
    Ok(tensors)
}
