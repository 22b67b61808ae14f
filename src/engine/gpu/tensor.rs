//! A two-dimensional array of floats in a device buffer.

use super::context::{GpuContext, OutOfDeviceMemory};
use crate::{engine::config::Precision, error::Result};

/// The number of values that a shader loads or stores at once.
pub(super) const VEC4: usize = 4;
/// The number of values of a row that a matmul takes at once.
pub(super) const CHUNK: usize = 2 * VEC4;
/// The number of a weight's rows that a thread of a matmul takes at once.
pub(super) const PANEL_ROWS: usize = 2 * VEC4;

/// Rows of f32 or f16 values. Each row is padded with zeros to whole chunks.
pub(super) struct GpuTensor {
    pub buffer: wgpu::Buffer,
    /// The length of a padded row, in groups of four values.
    pub row_vec4s: usize,
    pub precision: Precision,
}

impl GpuTensor {
    pub fn zeroed(
        context: &GpuContext,
        rows: usize,
        width: usize,
        precision: Precision,
    ) -> Result<Self, OutOfDeviceMemory> {
        let buffer = context.create_storage_buffer(rows * padded_row_bytes(width, precision))?;
        Ok(Self { buffer, row_vec4s: width.next_multiple_of(CHUNK) / VEC4, precision })
    }

    /// Uploads one or more rows of equal length as f32.
    pub fn from_rows(context: &GpuContext, rows: &[&[f32]]) -> Result<Self, OutOfDeviceMemory> {
        let padded_width = rows[0].len().next_multiple_of(CHUNK);
        let mut values = vec![0.0; rows.len() * padded_width];
        for (padded_row, row) in values.chunks_mut(padded_width).zip(rows) {
            padded_row[..row.len()].copy_from_slice(row);
        }
        let buffer = context.upload_storage_buffer(bytemuck::cast_slice(&values))?;
        Ok(Self { buffer, row_vec4s: padded_width / VEC4, precision: Precision::Fp32 })
    }

    pub fn padded_width(&self) -> usize {
        self.row_vec4s * VEC4
    }

    pub fn row_bytes(&self) -> u64 {
        (self.padded_width() * self.precision.bytes()) as u64
    }

    /// Returns the first `width` values of each of the first `rows` rows.
    pub fn download(&self, context: &GpuContext, rows: usize, width: usize) -> Result<Vec<f32>> {
        let size = self.buffer.size();
        let host_buffer =
            context.create_readback_buffer(size as usize).map_err(|error| context.out_of_memory(error))?;
        let mut encoder = context.create_encoder();
        encoder.copy_buffer_to_buffer(&self.buffer, 0, &host_buffer, 0, size);
        context.submit([encoder.finish()]);

        let mut values: Vec<f32> = Vec::new();
        let convert = |bytes: &[u8]| match self.precision {
            Precision::Fp16 => values.extend(bytemuck::cast_slice::<_, half::f16>(bytes).iter().map(|x| x.to_f32())),
            Precision::Fp32 => values.extend(bytemuck::cast_slice::<_, f32>(bytes)),
        };
        context.wait_and_read(&host_buffer, size as usize, convert)?;
        Ok(values.chunks(self.padded_width()).take(rows).flat_map(|row| &row[..width]).copied().collect())
    }
}

/// Returns the size of one row in a tensor of this width.
pub(super) fn padded_row_bytes(width: usize, precision: Precision) -> usize {
    width.next_multiple_of(CHUNK) * precision.bytes()
}
