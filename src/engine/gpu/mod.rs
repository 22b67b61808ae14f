//! The wgpu executor. Buffers and bind groups are made once; a step is one upload, one submit and one read-back.

mod adapter;
mod context;
mod kernel;
mod lower;
mod memory;
mod tuning;
mod upload;

pub(crate) use self::{adapter::Adapter, tuning::Tuning};
use self::{
    context::{Context, NoRoom},
    kernel::{Compiler, Dispatch},
    lower::{Lowering, Weights},
    memory::Tensor,
    upload::Upload,
};
use super::{
    capacity::{Capacity, too_large},
    program::{BufferId, Executor, Program, Rows, Step},
};
use crate::error::Result;

pub(super) struct GpuExecutor {
    context: Context,
    dispatches: Vec<Dispatch>,
    tensors: Vec<Tensor>,
    input: BufferId,
    output: BufferId,
    upload: Upload,
    step: wgpu::Buffer,
    readback: wgpu::Buffer,
    logits: Vec<f32>,
}

impl GpuExecutor {
    /// The executor, and the part of `wanted` that the device had room for.
    pub fn new(adapter: &Adapter, tuning: Tuning, program: &Program, wanted: Capacity) -> Result<(Self, Capacity)> {
        let context = Context::new(adapter)?;
        let no_room = |NoRoom(cause)| too_large(program, &context.name, &cause);
        let tensors = program.buffers.iter().map(|shape| Tensor::new(&context, shape, &wanted));
        let tensors = tensors.collect::<Result<Vec<_>, _>>().map_err(no_room)?;
        let readback = context.readback(tensors[program.logits].buffer.size() as usize).map_err(no_room)?;
        let weights = program
            .ops
            .iter()
            .map(|op| Weights::upload(&context, op))
            .collect::<Result<Vec<_>, _>>()
            .map_err(no_room)?;
        // The cache comes last, as it takes what is left.
        let (caches, capacity) = memory::allocate_caches(&context, program, wanted)?;
        let upload = Upload::new(program, 4 * tensors[program.input].stride);
        let step = context.storage(upload.most_bytes(&capacity)).map_err(no_room)?;

        let compiler = Compiler::new(&context.device);
        let mut lowering = Lowering {
            compiler,
            tuning,
            capacity,
            heads: program.heads,
            step: &step,
            tensors: &tensors,
            caches: &caches,
        };
        let dispatches = program.ops.iter().zip(&weights).flat_map(|(op, weights)| lowering.op(op, weights)).collect();
        let (input, output) = (program.input, program.logits);
        let executor = Self { context, dispatches, tensors, input, output, upload, step, readback, logits: Vec::new() };
        executor.warm_up()?;
        Ok((executor, capacity))
    }

    /// Drivers compile shaders and clear buffers on first use, which must not land in a request's latency.
    /// The step buffer is still zero, so every kernel returns at once.
    fn warm_up(&self) -> Result<()> {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.dispatches.iter().for_each(|dispatch| dispatch.touch(&mut pass));
        drop(pass);
        self.context.queue.submit([encoder.finish()]);
        self.context.wait()
    }
}

impl Executor for GpuExecutor {
    fn run(&mut self, step: &Step) -> Result<&[f32]> {
        let Self { context, tensors, logits, .. } = self;
        context.check()?;
        let (bytes, embeddings_at) = self.upload.pack(step);
        context.queue.write_buffer(&self.step, 0, bytes);
        let mut encoder = context.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(
            &self.step,
            embeddings_at as u64,
            &tensors[self.input].buffer,
            0,
            (bytes.len() - embeddings_at) as u64,
        );
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.dispatches.iter().for_each(|dispatch| dispatch.record(&mut pass, step.count(dispatch.rows())));
        drop(pass);

        let output = &tensors[self.output];
        let size = step.count(Rows::Sampled) * output.stride * 16;
        encoder.copy_buffer_to_buffer(&output.buffer, 0, &self.readback, 0, size as u64);
        context.queue.submit([encoder.finish()]);
        logits.clear();
        if size == 0 {
            // Steps must not pile up in the queue: a request that arrives now belongs in the next one.
            context.wait()?;
        } else {
            context.read(&self.readback, size, |bytes| {
                bytemuck::cast_slice(bytes)
                    .chunks(4 * output.stride)
                    .for_each(|row| logits.extend_from_slice(&row[..output.width]));
            })?;
        }
        Ok(logits)
    }

    #[cfg(test)]
    fn peek(&mut self, buffer: BufferId, rows: usize) -> Vec<f32> {
        let tensor = &self.tensors[buffer];
        let size = tensor.buffer.size();
        let readback = self.context.readback(size as usize).ok().unwrap();
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&tensor.buffer, 0, &readback, 0, size);
        self.context.queue.submit([encoder.finish()]);
        let mut values: Vec<f32> = Vec::new();
        let widen = |bytes: &[u8]| match tensor.half {
            true => values.extend(bytemuck::cast_slice::<_, half::f16>(bytes).iter().map(|value| value.to_f32())),
            false => values.extend(bytemuck::cast_slice::<_, f32>(bytes)),
        };
        self.context.read(&readback, size as usize, widen).unwrap();
        values.chunks(4 * tensor.stride).take(rows).flat_map(|row| &row[..tensor.width]).copied().collect()
    }
}
