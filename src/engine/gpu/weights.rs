//! Uploads an op's weights to the device.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    panel_layout::PanelLayout,
    tensor::{GpuTensor, VEC4},
    tuning::MatmulWork,
};
use crate::{
    engine::{
        program::{Matmul, Op},
        weights::EncodedRow,
    },
    error::{Error, Result},
};

/// The largest number of workgroups along one axis of a dispatch.
const MAX_WORKGROUPS_PER_AXIS: usize = 65_535;

/// The weights of one op on the device.
#[derive(Default)]
pub(super) struct GpuWeights {
    /// In an op other than a matmul, a row for each of `Op::vectors`.
    pub vectors: Option<GpuTensor>,
    /// In a matmul, the matrix. It is split so that each part has one format, and fits one binding and one dispatch.
    pub matrix_parts: Vec<MatrixPart>,
}

/// Consecutive panels of a matrix, with their part of the bias.
pub(super) struct MatrixPart {
    pub panels: Range<usize>,
    /// In an op with experts, the part has the same panels of each of these experts, one expert after the other.
    pub experts: Option<Range<usize>>,
    pub layout: PanelLayout,
    pub weights: wgpu::Buffer,
    pub bias: Option<wgpu::Buffer>,
}

impl GpuWeights {
    pub fn upload(
        context: &GpuContext,
        op: &Op,
        work: MatmulWork,
        out_of_memory: impl Fn(OutOfDeviceMemory) -> Error,
    ) -> Result<Self> {
        let mut weights = Self::default();
        if let Op::Matmul(matmul) = op {
            weights.matrix_parts = upload_matrix(context, matmul, work, out_of_memory)?;
        } else if let Op::ExpertMatmul(matmul) = op {
            weights.matrix_parts = upload_experts(context, &matmul.experts, work, out_of_memory)?;
        } else {
            let vectors = op.vectors();
            if !vectors.is_empty() {
                weights.vectors = Some(GpuTensor::from_rows(context, &vectors).map_err(out_of_memory)?);
            }
        }
        Ok(weights)
    }

    pub fn bytes(&self) -> u64 {
        let mut bytes = self.vectors.as_ref().map_or(0, |vectors| vectors.buffer.size());
        for part in &self.matrix_parts {
            bytes += part.weights.size();
            bytes += part.bias.as_ref().map_or(0, wgpu::Buffer::size);
        }
        bytes
    }
}

fn upload_matrix(
    context: &GpuContext,
    op: &Matmul,
    work: MatmulWork,
    out_of_memory: impl Fn(OutOfDeviceMemory) -> Error,
) -> Result<Vec<MatrixPart>> {
    let upload = |contents: &[u8]| context.upload_storage_buffer(contents).map_err(&out_of_memory);
    let mut parts = Vec::new();
    for segment in op.segments(VEC4) {
        let layout = PanelLayout::new(segment.format, op.weight.columns(), work);
        let panels_per_part = (context.max_binding_bytes / layout.panel_bytes()).clamp(1, MAX_WORKGROUPS_PER_AXIS);
        for first_panel in segment.panels.clone().step_by(panels_per_part) {
            let panels = first_panel..segment.panels.end.min(first_panel + panels_per_part);
            let weights = upload(&pack_panels(op, layout, panels.clone())?)?;
            let bias = match op.panel_bias(VEC4, panels.clone()) {
                Some(bias) => Some(upload(bytemuck::cast_slice(&bias))?),
                None => None,
            };
            parts.push(MatrixPart { panels, experts: None, layout, weights, bias });
        }
    }
    Ok(parts)
}

/// Uploads the weights of a layer's experts, with as many of them in each part as fit.
fn upload_experts(
    context: &GpuContext,
    matmuls: &[Matmul],
    work: MatmulWork,
    out_of_memory: impl Fn(OutOfDeviceMemory) -> Error,
) -> Result<Vec<MatrixPart>> {
    let weight = &matmuls[0].weight;
    let layout = PanelLayout::new(weight.row_format(0), weight.columns(), work);
    let panel_count = matmuls[0].panel_count(VEC4);
    let max_panels = context.max_binding_bytes / layout.panel_bytes();
    let panels_per_part = max_panels.clamp(1, MAX_WORKGROUPS_PER_AXIS).min(panel_count);
    let experts_per_part = (max_panels / panels_per_part).max(1);

    let mut parts = Vec::new();
    for first_expert in (0..matmuls.len()).step_by(experts_per_part) {
        let experts = first_expert..matmuls.len().min(first_expert + experts_per_part);
        for first_panel in (0..panel_count).step_by(panels_per_part) {
            let panels = first_panel..panel_count.min(first_panel + panels_per_part);
            let mut bytes = Vec::with_capacity(experts.len() * panels.len() * layout.panel_bytes());
            for matmul in &matmuls[experts.clone()] {
                bytes.extend(pack_panels(matmul, layout, panels.clone())?);
            }
            let weights = context.upload_storage_buffer(&bytes).map_err(&out_of_memory)?;
            parts.push(MatrixPart { panels, experts: Some(experts.clone()), layout, weights, bias: None });
        }
    }
    Ok(parts)
}

/// Reads and lays out some panels of a matmul's weight, in parallel.
fn pack_panels(op: &Matmul, layout: PanelLayout, panels: Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; panels.len() * layout.panel_bytes()];
    let destinations = bytes.par_chunks_mut(layout.panel_bytes()).zip(panels);
    destinations.try_for_each_init(EncodedRow::default, |encoded, (destination, panel)| -> Result<()> {
        for (slot, row) in op.panel_rows(VEC4, panel).enumerate() {
            if let Some(row) = row {
                op.weight.encode_row(row, layout.format, encoded)?;
                layout.write_row(encoded, slot, destination);
            }
        }
        Ok(())
    })?;
    Ok(bytes)
}
