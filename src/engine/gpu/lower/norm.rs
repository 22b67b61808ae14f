//! Lowers RMS normalization and layer normalization.

use minijinja::context;

use super::{
    fusion::{MAX_STREAMED_ROWS, fusable_norm},
    lowering::Lowering,
};
use crate::engine::{
    gpu::{
        binding::Binding,
        compiler::GpuKernel,
        dispatch::DispatchGrid,
        shader::{Shader, float_literal, template_value},
    },
    program::{Norm, Op},
};

impl<'a> Lowering<'a> {
    pub(super) fn lower_norm(&self, op: &Norm, op_index: usize) -> GpuKernel<'a> {
        let rows = self.program.buffers[op.output].rows;
        let mut grid = DispatchGrid::per_row(rows.into(), 1);
        if fusable_norm(self.program, op_index).is_some() {
            // In a smaller step, the next matmul computes this norm.
            grid.row_counts = MAX_STREAMED_ROWS + 1..=usize::MAX;
        }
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
            grid,
        }
    }
}
