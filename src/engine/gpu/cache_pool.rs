//! Allocates a model's KV cache and its state slots on the device.

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    tensor::{GpuTensor, padded_row_bytes},
};
use crate::{
    engine::{
        capacity::{Capacity, model_too_large},
        config::Precision,
        program::{PAGE_SIZE, Program, StateId},
    },
    error::Result,
};

/// The size of the scratch page of a program that has no cache.
const MIN_BUFFER_BYTES: usize = 4;

/// Tensors that have a row for each page of the KV cache, or for each state slot.
pub(super) struct CachePool {
    /// Each layer's keys and then its values.
    kv_tensors: Vec<GpuTensor>,
    /// Each tensor of the recurrent state.
    state_tensors: Vec<GpuTensor>,
    /// A page that is copied passes through this buffer, as wgpu cannot copy within one buffer.
    scratch_page: wgpu::Buffer,
}

impl CachePool {
    /// Allocates the pages and slots that are wanted or, if their number is not fixed, as many as the device allows.
    ///
    /// Returns the pool, and the capacity with the numbers that it has.
    pub fn allocate(context: &GpuContext, program: &Program, wanted: Capacity) -> Result<(Self, Capacity)> {
        let page_bytes = padded_row_bytes(page_width(program), wanted.precision).max(MIN_BUFFER_BYTES);
        let longest_state = program.state_lengths.iter().copied().max().unwrap_or(1);
        let max_pages = context.max_binding_bytes / page_bytes;
        let max_slots = context.max_binding_bytes / padded_row_bytes(longest_state, Precision::Fp32);
        let capacity = wanted.limit_to_pages(program, max_pages, &context.name)?;
        let mut capacity = capacity.limit_to_slots(program, max_slots, &context.name)?;

        let scratch_page = context
            .create_storage_buffer(page_bytes)
            .map_err(|OutOfDeviceMemory(cause)| model_too_large(program, &context.name, &cause))?;
        loop {
            if let Ok(kv_tensors) = allocate_pages(context, program, capacity)
                && let Ok(state_tensors) = allocate_slots(context, program, capacity)
            {
                write_initial_states(context, program, &state_tensors);
                return Ok((Self { kv_tensors, state_tensors, scratch_page }, capacity));
            }
            capacity = capacity.halved(program).ok_or_else(|| capacity.cache_too_large(program, &context.name))?;
            // Waiting frees the tensors of the failed attempt.
            context.wait()?;
        }
    }

    pub fn keys(&self, layer: usize) -> &GpuTensor {
        &self.kv_tensors[2 * layer]
    }

    pub fn values(&self, layer: usize) -> &GpuTensor {
        &self.kv_tensors[2 * layer + 1]
    }

    pub fn state(&self, state: StateId) -> &GpuTensor {
        &self.state_tensors[state]
    }

    /// Records the copy of one page of the KV cache to another, in every layer.
    pub fn record_page_copy(&self, encoder: &mut wgpu::CommandEncoder, from: u32, to: u32) {
        for tensor in &self.kv_tensors {
            let bytes = tensor.row_bytes();
            encoder.copy_buffer_to_buffer(&tensor.buffer, u64::from(from) * bytes, &self.scratch_page, 0, bytes);
            encoder.copy_buffer_to_buffer(&self.scratch_page, 0, &tensor.buffer, u64::from(to) * bytes, bytes);
        }
    }
}

/// Returns the number of keys, or of values, that one page has in one layer.
fn page_width(program: &Program) -> usize {
    PAGE_SIZE * program.heads.kv * program.heads.size
}

fn allocate_pages(
    context: &GpuContext,
    program: &Program,
    capacity: Capacity,
) -> Result<Vec<GpuTensor>, OutOfDeviceMemory> {
    let allocate = |_| GpuTensor::zeroed(context, capacity.pages, page_width(program), capacity.precision);
    (0..2 * program.cache_layers()).map(allocate).collect()
}

fn allocate_slots(
    context: &GpuContext,
    program: &Program,
    capacity: Capacity,
) -> Result<Vec<GpuTensor>, OutOfDeviceMemory> {
    let allocate = |&length| GpuTensor::zeroed(context, capacity.slots, length, Precision::Fp32);
    program.state_lengths.iter().map(allocate).collect()
}

fn write_initial_states(context: &GpuContext, program: &Program, tensors: &[GpuTensor]) {
    for (slot, initial_tensors) in program.initial_states.iter().enumerate() {
        for (state, values) in initial_tensors {
            let tensor = &tensors[*state];
            context.queue.write_buffer(&tensor.buffer, slot as u64 * tensor.row_bytes(), bytemuck::cast_slice(values));
        }
    }
}
