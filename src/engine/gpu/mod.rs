//! The wgpu executor. Buffers and bind groups are made once; a step is one upload, one submit and one read-back.

mod adapter;
mod context;
mod kernel;
mod lower;
mod memory;
mod readback;
mod timer;
mod tuning;
mod upload;
mod weights;

use std::{sync::Arc, time::Duration};

pub(crate) use self::{adapter::GpuAdapter, tuning::Tuning};
use self::{
    context::{GpuContext, OutOfDeviceMemory},
    kernel::{Compiler, Dispatch},
    lower::{Lowering, Splitting},
    memory::GpuTensor,
    readback::Readback,
    timer::Timer,
    upload::{StepShape, Upload},
    weights::GpuWeights,
};
use super::{
    capacity::{Capacity, too_large},
    config::Precision,
    program::{Buffer, Executor, Logits, Program, Rows, Step},
};
use crate::error::Result;

pub(super) struct GpuExecutor {
    program: Arc<Program>,
    pub(super) context: GpuContext,
    dispatches: Vec<Dispatch>,
    weight_bytes: Vec<u64>,
    tensors: Vec<GpuTensor>,
    pool: Vec<GpuTensor>,
    /// A page passes through this, as a buffer cannot be copied within itself.
    spare_page: wgpu::Buffer,
    splitting: Splitting,
    upload: Upload,
    /// Mapped between steps. The queue's own uploads would each make a buffer.
    staging: wgpu::Buffer,
    step: wgpu::Buffer,
    readback: Readback,
    timer: Option<Timer>,
}

impl GpuExecutor {
    /// The executor, and the part of `wanted` that the device had room for.
    pub fn new(
        adapter: &GpuAdapter,
        tuning: Tuning,
        program: &Arc<Program>,
        wanted: Capacity,
    ) -> Result<(Self, Capacity)> {
        let context = GpuContext::new(adapter)?;
        let no_room = |OutOfDeviceMemory(cause)| too_large(program, &context.name, &cause);
        let tensor = |&Buffer { width, rows, wide }| {
            GpuTensor::new(&context, wanted.rows(rows), width, !wide && wanted.precision == Precision::Fp16)
        };
        let tensors = program.buffers.iter().map(tensor).collect::<Result<Vec<_>, _>>().map_err(no_room)?;
        let readback = Readback::new(&context, wanted.rows(Rows::Sampled), program.buffers[program.logits].width)
            .map_err(no_room)?;
        let splitting = Splitting::new(&context, tuning, program.heads).map_err(no_room)?;
        let upload = Upload::new(4 * tensors[program.input].stride);
        let step = context.storage(upload.most_bytes(program, &wanted)).map_err(no_room)?;
        let staging = context.staging(step.size() as usize).map_err(no_room)?;
        let weights = program.ops.iter().map(|op| GpuWeights::upload(&context, op, tuning.splits_depth, no_room));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        // The pool comes last, as it takes what is left.
        let (pool, capacity) = memory::allocate_pool(&context, program, wanted)?;
        let spare_page =
            context.storage(pool.first().map_or(4, |tensor| tensor.row_bytes() as usize)).map_err(no_room)?;

        let lowering = Lowering {
            program,
            tuning,
            capacity,
            tensors: &tensors,
            weights: &weights,
            pool: &pool,
            splitting: &splitting,
        };
        let kernels =
            (0..program.ops.len()).flat_map(|op| lowering.kernels(op).into_iter().map(move |kernel| (op, kernel)));
        let picks = lowering.pick(&readback).map(|kernel| (program.ops.len(), kernel));
        let mut compiler = Compiler::new(&context, &step, tuning);
        let dispatches = kernels.chain(picks).map(|(op, kernel)| compiler.compile(op, kernel)).collect();
        let (program, weight_bytes) = (program.clone(), weights.iter().map(GpuWeights::bytes).collect());
        let executor = Self {
            program,
            context,
            dispatches,
            weight_bytes,
            tensors,
            pool,
            spare_page,
            splitting,
            upload,
            staging,
            step,
            readback,
            timer: None,
        };
        executor.warm_up()?;
        Ok((executor, capacity))
    }

    /// Drivers compile shaders and clear buffers on first use, which must not land in a request's latency.
    /// The step buffer is still zero, so every kernel returns at once.
    fn warm_up(&self) -> Result<()> {
        self.context.check()?;
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.dispatches.iter().for_each(|dispatch| dispatch.record(&mut pass, [1; 3]));
        drop(pass);
        self.submit(encoder, 0);
        self.context.wait()
    }

    fn submit(&self, encoder: wgpu::CommandEncoder, dispatches: usize) {
        self.context.submit(encoder, dispatches);
        // If mapping fails, so does the next upload.
        self.staging.map_async(wgpu::MapMode::Write, .., |_| {});
    }

    /// Starts a step's commands with its upload and its copies.
    fn begin(&mut self, step: &Step, shape: StepShape) -> Result<wgpu::CommandEncoder> {
        let (bytes, embeddings_at) = self.upload.pack(&self.program, step, shape)?;
        self.context.write(&self.staging, bytes)?;
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let (input, embeddings_at) = (&self.tensors[self.program.input].buffer, embeddings_at as u64);
        encoder.copy_buffer_to_buffer(&self.staging, 0, &self.step, 0, embeddings_at);
        encoder.copy_buffer_to_buffer(&self.staging, embeddings_at, input, 0, bytes.len() as u64 - embeddings_at);
        for (&(from, to), tensor) in
            step.copies.iter().flat_map(|copy| self.pool.iter().map(move |tensor| (copy, tensor)))
        {
            let page = tensor.row_bytes();
            encoder.copy_buffer_to_buffer(&tensor.buffer, u64::from(from) * page, &self.spare_page, 0, page);
            encoder.copy_buffer_to_buffer(&self.spare_page, 0, &tensor.buffer, u64::from(to) * page, page);
        }
        Ok(encoder)
    }
}

impl Executor for GpuExecutor {
    fn run(&mut self, step: &Step, times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>> {
        self.context.check()?;
        if times.is_some() && self.timer.is_none() {
            self.timer = Some(Timer::new(&self.context, self.dispatches.len())?);
        }
        let shape = StepShape::new(step, self.splitting.splits(step));
        let mut encoder = self.begin(step, shape)?;
        let chosen: Vec<_> = self.dispatches.iter().filter_map(|one| Some((one, one.grid.groups(&shape)?))).collect();
        let timing = self.timer.as_ref().zip(times);
        if let Some((timer, _)) = timing {
            timer.record(&mut encoder, &chosen);
        } else {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            chosen.iter().for_each(|(dispatch, groups)| dispatch.record(&mut pass, *groups));
        }
        let size = self.readback.request(&mut encoder, &self.tensors[self.program.logits], step, shape);
        self.submit(encoder, chosen.len());
        timing.map_or(Ok(()), |(timer, times)| timer.collect(&self.context, &chosen, times))?;
        self.readback.collect(&self.context, size, step, shape)
    }

    fn weight_bytes(&self, op: usize) -> u64 {
        self.weight_bytes[op]
    }

    #[cfg(test)]
    fn peek(&mut self, buffer: super::program::BufferId, rows: usize) -> Vec<f32> {
        let tensor = &self.tensors[buffer];
        let size = tensor.buffer.size();
        let readback = self.context.readback(size as usize).ok().unwrap();
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&tensor.buffer, 0, &readback, 0, size);
        self.context.submit(encoder, 0);
        let mut values: Vec<f32> = Vec::new();
        let widen = |bytes: &[u8]| match tensor.half {
            true => values.extend(bytemuck::cast_slice::<_, half::f16>(bytes).iter().map(|value| value.to_f32())),
            false => values.extend(bytemuck::cast_slice::<_, f32>(bytes)),
        };
        self.context.read(&readback, size as usize, widen).unwrap();
        values
            .chunks(4 * tensor.stride)
            .take(rows)
            .flat_map(|row| &row[..self.program.buffers[buffer].width])
            .copied()
            .collect()
    }
}
