//! Runs the steps of a program on a wgpu device, and encodes the next step while the device is busy.

use std::{slice, sync::Arc};

use super::{
    compiled_program::CompiledProgram,
    context::GpuContext,
    dispatch::{Dispatch, StepDispatch},
    program_memory::ProgramMemory,
    step_shape::StepShape,
    submits::{divide_into_submits, encode_pass},
    timer::DispatchTimer,
    tuning::Tuning,
};
use crate::{
    engine::{
        capacity::Capacity,
        loaded_executor::LoadedExecutor,
        program::{BufferId, Executor, Logits, OpMeasurement, PageCopy, Program, Step},
    },
    error::Result,
};

/// The first use of a kernel can be slow, so a submit that warms kernels up has only this many.
const WARM_UP_DISPATCHES: usize = 64;

/// Runs a program on a wgpu device.
pub(in crate::engine) struct GpuExecutor {
    pub(in crate::engine) context: GpuContext,
    memory: ProgramMemory,
    compiled: CompiledProgram,
    submit_flops: f64,
    next_step: Option<EncodedStep>,
    /// The timer is made when a step is first profiled.
    timer: Option<DispatchTimer>,
}

/// The dispatches of any step of one shape. The tokens and the pages reach them through the step buffer.
struct EncodedStep {
    shape: StepShape,
    submits: Vec<wgpu::CommandBuffer>,
}

impl GpuExecutor {
    /// Validates the program, uploads its weights and compiles its kernels.
    ///
    /// The executor gets as much of `requested` as the device has room for.
    pub fn new(
        context: &GpuContext,
        tuning: &Tuning,
        program: &Arc<Program>,
        requested: Capacity,
    ) -> Result<LoadedExecutor<Self>> {
        let memory = ProgramMemory::new(context, slice::from_ref(tuning), program, requested)?;
        let compiled = CompiledProgram::new(context, &memory, tuning, &memory.scratch[0])?;
        let capacity = memory.capacity;
        let submit_flops = tuning.submit_flops;
        let executor = Self { context: context.clone(), memory, compiled, submit_flops, next_step: None, timer: None };
        executor.warm_up()?;
        Ok(LoadedExecutor { executor, capacity, tuning: Some(tuning.id.clone()) })
    }

    /// Dispatches every kernel once.
    ///
    /// Drivers compile shaders and clear buffers on first use, which must not count toward a request's latency. The
    /// step buffer is still zero, so no kernel has any work.
    fn warm_up(&self) -> Result<()> {
        let dispatches: Vec<StepDispatch> = self.compiled.dispatches.iter().map(Dispatch::with_one_workgroup).collect();
        for of_submit in dispatches.chunks(WARM_UP_DISPATCHES) {
            self.context.submit([encode_pass(&self.context, of_submit)]);
        }
        self.memory.upload.map_for_next_step();
        self.context.wait()
    }

    fn encode(&self, shape: StepShape) -> EncodedStep {
        let dispatches = self.compiled.dispatches_for(&shape);
        let submits = divide_into_submits(&dispatches, &self.memory.program, &shape, self.submit_flops);
        EncodedStep { shape, submits: submits.into_iter().map(|submit| encode_pass(&self.context, submit)).collect() }
    }

    /// Returns the commands that bring the step to the device, and that copy its pages.
    fn encode_upload(&mut self, step: &Step, shape: StepShape) -> Result<wgpu::CommandBuffer> {
        let ProgramMemory { program, upload, activations, cache_pool, .. } = &mut self.memory;
        let mut encoder = self.context.create_encoder();
        upload.pack(program, step, shape, &self.compiled.attention)?;
        upload.record_copies(&self.context, &mut encoder, &activations[program.input])?;
        for &PageCopy { from, to } in &step.page_copies {
            cache_pool.record_page_copy(&mut encoder, from, to);
        }
        Ok(encoder.finish())
    }

    /// Submits a step, with its upload in the first submit and its read-back in the last.
    fn submit(&self, upload: wgpu::CommandBuffer, submits: Vec<wgpu::CommandBuffer>, readback: wgpu::CommandBuffer) {
        let mut upload = Some(upload);
        let mut readback = Some(readback);
        let last_index = submits.len() - 1;
        for (index, dispatches) in submits.into_iter().enumerate() {
            let commands = [upload.take(), Some(dispatches), readback.take_if(|_| index == last_index)];
            self.context.submit(commands.into_iter().flatten());
        }
        self.memory.upload.map_for_next_step();
    }

    /// Runs a step's dispatches between its upload and its read-back, and adds their times to those of their ops.
    fn submit_profiled(
        &mut self,
        [upload, readback]: [wgpu::CommandBuffer; 2],
        shape: StepShape,
        measurements: &mut [OpMeasurement],
    ) -> Result<()> {
        let timer = match self.timer.take() {
            Some(timer) => timer,
            None => DispatchTimer::new(&self.context, self.compiled.dispatches.len())?,
        };
        let dispatches = self.compiled.dispatches_for(&shape);
        let submits = divide_into_submits(&dispatches, &self.memory.program, &shape, self.submit_flops);
        self.submit(upload, timer.encode(&self.context, &submits), readback);
        timer.add_times(&self.context, &dispatches, measurements)?;
        self.timer = Some(timer);
        Ok(())
    }
}

impl Executor for GpuExecutor {
    fn run(&mut self, step: &Step, measurements: Option<&mut [OpMeasurement]>) -> Result<Vec<Logits<'_>>> {
        self.context.check_failure()?;
        let shape = StepShape::of(step, &self.compiled.attention);
        let upload = self.encode_upload(step, shape)?;
        let mut readback = self.context.create_encoder();
        let logits = &self.memory.activations[self.memory.program.logits];
        let readback_bytes = self.memory.readback.record_copies(&mut readback, logits, step, shape);

        if let Some(measurements) = measurements {
            self.submit_profiled([upload, readback.finish()], shape, measurements)?;
        } else {
            let encoded_early = self.next_step.take().filter(|encoded| encoded.shape == shape);
            let encoded = encoded_early.unwrap_or_else(|| self.encode(shape));
            self.submit(upload, encoded.submits, readback.finish());
            self.next_step = Some(self.encode(StepShape::expected_after(step, &self.compiled.attention)));
        }
        self.memory.readback.read_logits(&self.context, readback_bytes, step, shape)
    }

    fn selects_logits(&self) -> bool {
        true
    }

    fn read_whole_rows(&mut self, rows: &[usize]) -> Result<Vec<&[f32]>> {
        let ProgramMemory { program, activations, readback, .. } = &mut self.memory;
        let mut encoder = self.context.create_encoder();
        readback.record_row_copies(&mut encoder, &activations[program.logits], rows);
        self.context.submit([encoder.finish()]);
        readback.read_whole_rows(&self.context, rows.len())
    }

    fn weight_bytes(&self, op_index: usize) -> u64 {
        self.memory.weights[op_index].bytes()
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> Result<Vec<f32>> {
        self.memory.activations[buffer].download(&self.context, rows, self.memory.program.buffers[buffer].width)
    }
}
