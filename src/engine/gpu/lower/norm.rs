//! Lowers RMS normalization and layer normalization.

use std::ops::RangeInclusive;

use minijinja::context;

use super::{fusion::fusable_norm, lowering::Lowering};
use crate::engine::{
    gpu::{
        binding::Binding,
        dispatch::DispatchGrid,
        kernel::GpuKernel,
        shader::{Shader, float_literal, template_value},
    },
    program::{Norm, Op},
};

impl<'a> Lowering<'a> {
    /// Returns a kernel for each size of step in which the next matmul does not compute the norm.
    pub(super) fn lower_norm(&self, op: &Norm, op_index: usize) -> Vec<GpuKernel<'a>> {
        let next_matmul = self.program.ops.get(op_index + 1).and_then(|next| next.matmuls().first());
        let Some(matmul) = next_matmul.filter(|_| fusable_norm(self.program, op_index).is_some()) else {
            return vec![self.norm_kernel(op, op_index, 1..=usize::MAX)];
        };
        let plans = self.planner.plan(matmul, &self.weights[op_index + 1].matrix_parts);
        let unfused = plans.into_iter().filter(|plan| !plan.can_fuse_norm);
        unfused.map(|plan| self.norm_kernel(op, op_index, plan.row_counts)).collect()
    }

    fn norm_kernel(&self, op: &Norm, op_index: usize, row_counts: RangeInclusive<usize>) -> GpuKernel<'a> {
        let rows = self.program.buffers[op.output].rows;
        GpuKernel {
            shader: Shader::NORM,
            threads: self.tuning.row_threads,
            constants: context! {
                rows => template_value(&rows),
                is_gathering => self.is_gathering(op),
                is_layer_norm => op.bias.is_some(),
                adds_to_output => matches!(self.program.ops[op_index], Op::AddNorm(_)),
                width => op.weight.len(),
                epsilon => float_literal(op.epsilon),
            },
            bindings: vec![
                self.bind_vec4s("input", op.input),
                self.bind_vec4s("output", op.output).writable(),
                Binding::vec4s("vectors", self.weight_vectors(op_index)),
            ],
            grid: DispatchGrid { row_counts, ..DispatchGrid::per_row(rows.into(), 1) },
        }
    }
}
