//! Allocates the buffers in which the kernels of one op pass results to each other.

use super::{
    attention_plan::AttentionPlan,
    context::{GpuContext, OutOfDeviceMemory},
    matmul_plan::MatmulPlanner,
    tensor::{PANEL_ROWS, padded_row_bytes},
    weights::GpuWeights,
};
use crate::engine::{config::Precision, program::Op};

/// A buffer that no kernel needs has this size.
const MIN_BYTES: usize = 16;

/// All ops share these buffers.
pub(super) struct Scratch {
    /// The input of a matmul in f16 or in 8 bits, which `shaders/convert_input.wgsl` describes.
    pub converted_input: wgpu::Buffer,
    /// The number by which each row of that input was divided, if it is in f16.
    pub input_scales: wgpu::Buffer,
    /// The sums of a matmul that is split along its depth: `[row, panel, split]`.
    pub split_sums: wgpu::Buffer,
    /// The results of an attention that is split along the context.
    pub attention_results: wgpu::Buffer,
}

impl Scratch {
    /// `weights` has the weights of each op.
    pub fn new(
        context: &GpuContext,
        planner: MatmulPlanner,
        weights: &[GpuWeights],
    ) -> Result<Self, OutOfDeviceMemory> {
        let MatmulPlanner { program, tuning, capacity } = planner;
        let mut max_rows = 0;
        let mut input_bytes = 0;
        let mut split_sum_bytes = 0;
        for (op, weights) in program.ops.iter().zip(weights) {
            let Some(matmul) = op.matmuls().first() else { continue };
            let rows = capacity.rows(program.buffers[matmul.input].rows);
            max_rows = max_rows.max(rows);
            input_bytes = input_bytes.max(rows * padded_row_bytes(matmul.weight.columns(), Precision::Fp16));
            if let Op::ExpertMatmul(_) = op {
                continue;
            }
            for plan in planner.plan(matmul, &weights.matrix_parts) {
                let parts = plan.parts.iter().zip(&weights.matrix_parts);
                for (part_plan, part) in parts.filter(|(part_plan, _)| part_plan.depth_splits > 1) {
                    let sums = plan.row_counts.end() * part.panels.len() * PANEL_ROWS * part_plan.depth_splits;
                    split_sum_bytes = split_sum_bytes.max(sums * size_of::<f32>());
                }
            }
        }
        let allocate = |bytes: usize| context.create_storage_buffer(bytes.max(MIN_BYTES));
        Ok(Self {
            converted_input: allocate(input_bytes)?,
            input_scales: allocate(max_rows * size_of::<f32>())?,
            split_sums: allocate(split_sum_bytes)?,
            attention_results: allocate(AttentionPlan::new(tuning, program.heads).partial_result_bytes())?,
        })
    }
}
