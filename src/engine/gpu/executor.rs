//! Holds a model's weights, activations and cache on a wgpu device, and records the dispatches of each step.

use std::{sync::Arc, time::Duration};

use super::{
    adapter::GpuAdapter,
    cache_pool::CachePool,
    compiler::KernelCompiler,
    context::{GpuContext, OutOfDeviceMemory},
    dispatch::{Dispatch, StepDispatch},
    kv_split::KvSplitter,
    lower::Lowering,
    readback::Readback,
    routes::RouteBuffers,
    step_shape::StepShape,
    tensor::GpuTensor,
    timer::DispatchTimer,
    tuning::Tuning,
    upload::StepUpload,
    weights::GpuWeights,
};
use crate::{
    engine::{
        capacity::{Capacity, model_too_large},
        config::Precision,
        loaded_executor::LoadedExecutor,
        program::{Executor, Logits, PageCopy, Program, Rows, Step},
    },
    error::Result,
};

/// Runs a program on a wgpu device.
pub(in crate::engine) struct GpuExecutor {
    /// The program has passed `Program::validate`.
    program: Arc<Program>,
    pub(in crate::engine) context: GpuContext,
    /// Every kernel of the program, in order. Each step runs those that suit its shape.
    dispatches: Vec<Dispatch>,
    /// The bytes of each op's weights on the device.
    weight_bytes: Vec<u64>,
    /// The memory of each of the program's buffers.
    activations: Vec<GpuTensor>,
    cache_pool: CachePool,
    kv_splitter: KvSplitter,
    upload: StepUpload,
    readback: Readback,
    /// The timer is made when a step is first profiled.
    timer: Option<DispatchTimer>,
}

impl GpuExecutor {
    /// Validates the program, uploads its weights and compiles its kernels.
    ///
    /// The executor gets as much of `requested` as the device has room for.
    pub fn new(
        adapter: &GpuAdapter,
        tuning: Tuning,
        program: &Arc<Program>,
        requested: Capacity,
    ) -> Result<LoadedExecutor<Self>> {
        program.validate()?;
        let context = GpuContext::new(adapter)?;
        let out_of_memory = |OutOfDeviceMemory(cause)| model_too_large(program, &context.name, &cause);

        let activations = allocate_activations(&context, program, requested).map_err(out_of_memory)?;
        let vocabulary = program.buffers[program.logits].width;
        let readback = Readback::new(&context, requested.rows(Rows::Sampled), vocabulary).map_err(out_of_memory)?;
        let kv_splitter = KvSplitter::new(&context, tuning, program.heads).map_err(out_of_memory)?;
        let routes = RouteBuffers::new(&context, program, requested).map_err(out_of_memory)?;
        let upload =
            StepUpload::new(&context, program, requested, &activations[program.input]).map_err(out_of_memory)?;
        let mut weights = Vec::new();
        for op in &program.ops {
            weights.push(GpuWeights::upload(&context, op, tuning.matmul_work, out_of_memory)?);
        }
        // The cache comes last, as it takes the memory that is left.
        let (cache_pool, capacity) = CachePool::allocate(&context, program, requested)?;

        let lowering = Lowering {
            program,
            tuning,
            capacity,
            activations: &activations,
            weights: &weights,
            cache_pool: &cache_pool,
            kv_splitter: &kv_splitter,
            routes: routes.as_ref(),
        };
        let mut compiler = KernelCompiler::new(&context, &upload.step_buffer, tuning);
        let mut dispatches = Vec::new();
        for op_index in 0..program.ops.len() {
            for kernel in lowering.lower_op(op_index) {
                dispatches.push(compiler.compile(op_index, kernel));
            }
        }
        for kernel in lowering.lower_top_k(&readback) {
            dispatches.push(compiler.compile(program.ops.len(), kernel));
        }

        let executor = Self {
            program: program.clone(),
            context,
            dispatches,
            weight_bytes: weights.iter().map(GpuWeights::bytes).collect(),
            activations,
            cache_pool,
            kv_splitter,
            upload,
            readback,
            timer: None,
        };
        executor.warm_up()?;
        Ok(LoadedExecutor { executor, capacity })
    }

    /// Dispatches every kernel once.
    ///
    /// Drivers compile shaders and clear buffers on first use, which must not count toward a request's latency. The
    /// step buffer is still zero, so every kernel returns at once.
    fn warm_up(&self) -> Result<()> {
        self.context.check_failure()?;
        let mut encoder = self.context.create_encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for dispatch in &self.dispatches {
            dispatch.with_one_workgroup().record(&mut pass);
        }
        drop(pass);
        self.submit(encoder, 0);
        self.context.wait()
    }

    fn submit(&self, encoder: wgpu::CommandEncoder, dispatch_count: usize) {
        self.context.submit(encoder, dispatch_count);
        self.upload.map_for_next_step();
    }
}

impl Executor for GpuExecutor {
    fn run(&mut self, step: &Step, op_times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>> {
        self.context.check_failure()?;
        if op_times.is_some() && self.timer.is_none() {
            self.timer = Some(DispatchTimer::new(&self.context, self.dispatches.len())?);
        }
        let timer = if op_times.is_some() { self.timer.as_ref() } else { None };
        let shape = StepShape::new(step, self.kv_splitter.split_count(step));

        let mut encoder = self.context.create_encoder();
        self.upload.pack(&self.program, step, shape)?;
        self.upload.record_copies(&self.context, &mut encoder, &self.activations[self.program.input])?;
        for &PageCopy { from, to } in &step.page_copies {
            self.cache_pool.record_page_copy(&mut encoder, from, to);
        }

        let dispatches: Vec<StepDispatch> =
            self.dispatches.iter().filter_map(|dispatch| dispatch.for_step(&shape)).collect();
        if let Some(timer) = timer {
            timer.record(&mut encoder, &dispatches);
        } else {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for dispatch in &dispatches {
                dispatch.record(&mut pass);
            }
        }

        let logits = &self.activations[self.program.logits];
        let readback_bytes = self.readback.record_copies(&mut encoder, logits, step, shape);
        self.submit(encoder, dispatches.len());

        if let (Some(timer), Some(op_times)) = (timer, op_times) {
            timer.add_times(&self.context, &dispatches, op_times)?;
        }
        self.readback.read_logits(&self.context, readback_bytes, step, shape)
    }

    fn read_whole_rows(&mut self, rows: &[usize]) -> Result<Vec<&[f32]>> {
        let mut encoder = self.context.create_encoder();
        self.readback.record_row_copies(&mut encoder, &self.activations[self.program.logits], rows);
        self.context.submit(encoder, 0);
        self.readback.read_whole_rows(&self.context, rows.len())
    }

    fn weight_bytes(&self, op_index: usize) -> u64 {
        self.weight_bytes[op_index]
    }

    #[cfg(test)]
    fn read_buffer(&mut self, buffer: crate::engine::program::BufferId, rows: usize) -> Vec<f32> {
        self.activations[buffer].download(&self.context, rows, self.program.buffers[buffer].width)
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
