//! Allocates a transformer's KV cache, or a recurrent model's state slots, on the device.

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
    /// Each layer's keys and then its values, or each tensor of a recurrent model's state.
    tensors: Vec<GpuTensor>,
    /// A page that is copied passes through this buffer, as wgpu cannot copy within one buffer.
    scratch_page: wgpu::Buffer,
}

impl CachePool {
    /// Allocates the pages that are wanted or, if their number is not fixed, as many of them as the device allows.
    ///
    /// Returns the pool, and the capacity with the number of pages that it has.
    pub fn allocate(context: &GpuContext, program: &Program, wanted: Capacity) -> Result<(Self, Capacity)> {
        let widths = tensor_widths(program);
        let precision = if program.is_recurrent() { Precision::Fp32 } else { wanted.precision };
        let max_row_bytes = widths.iter().max().map_or(1, |&width| padded_row_bytes(width, precision));
        let mut capacity = wanted.limit_to_pages(program, context.max_binding_bytes / max_row_bytes, &context.name)?;

        let min_pages = capacity.min_pages(program);
        let tensors = loop {
            if let Ok(tensors) = allocate_tensors(context, capacity.pages, &widths, precision) {
                break tensors;
            }
            if capacity.is_cache_size_fixed || capacity.pages == min_pages {
                return Err(capacity.cache_too_large(program, &context.name));
            }
            capacity.pages = min_pages + (capacity.pages - min_pages) / 2;
            // Waiting frees the tensors of the failed attempt.
            context.wait()?;
        };
        write_initial_states(context, program, &tensors);

        let page_bytes = tensors.first().map_or(MIN_BUFFER_BYTES, |tensor| tensor.row_bytes() as usize);
        let scratch_page = context
            .create_storage_buffer(page_bytes)
            .map_err(|OutOfDeviceMemory(cause)| model_too_large(program, &context.name, &cause))?;
        Ok((Self { tensors, scratch_page }, capacity))
    }

    pub fn keys(&self, layer: usize) -> &GpuTensor {
        &self.tensors[2 * layer]
    }

    pub fn values(&self, layer: usize) -> &GpuTensor {
        &self.tensors[2 * layer + 1]
    }

    pub fn state(&self, state: StateId) -> &GpuTensor {
        &self.tensors[state]
    }

    /// Records the copy of one page of the KV cache to another, in every layer.
    pub fn record_page_copy(&self, encoder: &mut wgpu::CommandEncoder, from: u32, to: u32) {
        for tensor in &self.tensors {
            let bytes = tensor.row_bytes();
            encoder.copy_buffer_to_buffer(&tensor.buffer, u64::from(from) * bytes, &self.scratch_page, 0, bytes);
            encoder.copy_buffer_to_buffer(&self.scratch_page, 0, &tensor.buffer, u64::from(to) * bytes, bytes);
        }
    }
}

/// Returns the number of values that one page or slot has in each tensor of the pool.
fn tensor_widths(program: &Program) -> Vec<usize> {
    if program.is_recurrent() {
        program.state_lengths.clone()
    } else {
        vec![PAGE_SIZE * program.heads.kv * program.heads.size; 2 * program.cache_layers()]
    }
}

fn allocate_tensors(
    context: &GpuContext,
    rows: usize,
    widths: &[usize],
    precision: Precision,
) -> Result<Vec<GpuTensor>, OutOfDeviceMemory> {
    widths.iter().map(|&width| GpuTensor::zeroed(context, rows, width, precision)).collect()
}

fn write_initial_states(context: &GpuContext, program: &Program, tensors: &[GpuTensor]) {
    for (slot, initial_tensors) in program.initial_states.iter().enumerate() {
        for (state, values) in initial_tensors {
            let tensor = &tensors[*state];
            context.queue.write_buffer(&tensor.buffer, slot as u64 * tensor.row_bytes(), bytemuck::cast_slice(values));
        }
    }
}
