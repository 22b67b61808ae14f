//! What a program keeps on the device beside its weights: activations, and the KV cache or the recurrent states.

use super::context::{GpuContext, OutOfDeviceMemory};
use crate::{
    engine::{
        capacity::Capacity,
        config::Precision,
        program::{PAGE, Program},
    },
    error::Result,
};

/// Two quads of a row.
pub(super) const CHUNK: usize = 8;

/// `[rows, stride]` quads. A row is padded with zeros to whole chunks.
pub(super) struct GpuTensor {
    pub buffer: wgpu::Buffer,
    pub stride: usize,
    pub half: bool,
}

impl GpuTensor {
    pub fn new(context: &GpuContext, rows: usize, width: usize, half: bool) -> Result<Self, OutOfDeviceMemory> {
        let stride = width.next_multiple_of(CHUNK) / 4;
        Ok(Self { buffer: context.storage(rows * stride * if half { 8 } else { 16 })?, stride, half })
    }

    /// The rows are equally long.
    pub fn filled(context: &GpuContext, rows: &[&Vec<f32>]) -> Result<Self, OutOfDeviceMemory> {
        let width = rows[0].len().next_multiple_of(CHUNK);
        let values: Vec<f32> =
            rows.iter().flat_map(|row| row.iter().copied().chain([0.0; CHUNK]).take(width)).collect();
        Ok(Self { buffer: context.filled(bytemuck::cast_slice(&values))?, stride: width / 4, half: false })
    }

    pub fn row_bytes(&self) -> u64 {
        self.stride as u64 * if self.half { 8 } else { 16 }
    }
}

/// Tensors with a row for each page or slot: a recurrent model's states, or each layer's keys and then its values.
///
/// They are as large as wanted or, where the size is not fixed, as the device allows.
pub(super) fn allocate_pool(
    context: &GpuContext,
    program: &Program,
    wanted: Capacity,
) -> Result<(Vec<GpuTensor>, Capacity)> {
    let (widths, half) = match program.is_recurrent() {
        true => (program.states.clone(), false),
        false => (
            vec![PAGE * program.heads.kv * program.heads.size; 2 * program.cache_layers()],
            wanted.precision == Precision::Fp16,
        ),
    };
    let widest = widths.iter().max().map_or(1, |width| width.next_multiple_of(CHUNK) * if half { 2 } else { 4 });
    let mut capacity = wanted.within_pages(program, context.binding_limit / widest, &context.name)?;
    let pool = loop {
        let fewest = capacity.fewest_pages(program);
        match widths
            .iter()
            .map(|&width| GpuTensor::new(context, capacity.pages, width, half))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(pool) => break pool,
            Err(_) if capacity.pages_fixed || capacity.pages == fewest => {
                return Err(capacity.cache_too_large(program, &context.name));
            }
            Err(_) => capacity.pages = fewest + (capacity.pages - fewest) / 2,
        }
        context.wait()?;
    };
    for (tensors, slot) in program.initial.iter().zip(0..) {
        for (state, values) in tensors {
            context.queue.write_buffer(
                &pool[*state].buffer,
                slot * pool[*state].row_bytes(),
                bytemuck::cast_slice(values),
            );
        }
    }
    Ok((pool, capacity))
}
