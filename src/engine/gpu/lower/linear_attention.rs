//! Lowers the causal convolution and the gated delta rule.

use minijinja::context;

use super::{heads::HeadGrid, lowering::Lowering};
use crate::engine::{
    gpu::{
        binding::Binding,
        dispatch::{DispatchGrid, GridRows},
        kernel::GpuKernel,
        shader::{Shader, float_literal, template_value},
    },
    program::{CausalConv, GatedDelta, L2_NORM_EPSILON},
};

impl<'a> Lowering<'a> {
    pub(super) fn lower_causal_conv(&self, op: &CausalConv, op_index: usize) -> GpuKernel<'a> {
        GpuKernel {
            shader: Shader::CAUSAL_CONV,
            threads: self.tuning.row_threads,
            constants: context! { width => self.program.buffers[op.input].width, past_tokens => op.taps.len() - 1 },
            bindings: vec![
                self.bind_vec4s("input", op.input),
                self.bind_vec4s("output", op.output).writable(),
                Binding::vec4s("state", self.cache_pool.state(op.state)).writable(),
                Binding::vec4s("vectors", self.weight_vectors(op_index)),
            ],
            grid: DispatchGrid::per_row(GridRows::Spans, self.workgroups_per_row(op.input)),
        }
    }

    pub(super) fn lower_gated_delta(&self, op: &GatedDelta, op_index: usize) -> GpuKernel<'a> {
        let bindings = vec![
            self.bind_vec4s("qkv", op.qkv).streamed(),
            self.bind_scalars("time_step", op.time_step),
            self.bind_scalars("learning_rate", op.learning_rate),
            self.bind_scalars("output", op.output).writable(),
            Binding::vec4s("state", self.cache_pool.state(op.state)).writable(),
            Binding::scalars("vectors", self.weight_vectors(op_index)),
        ];
        let constants = context! { heads => template_value(&op.heads), epsilon => float_literal(L2_NORM_EPSILON) };
        // Each thread keeps one column of the state in its registers.
        let head_size = op.heads.value_size;
        let grid = HeadGrid { rows: GridRows::Spans, buffer: op.output, head_size, threads_per_head: head_size };
        self.head_kernel(Shader::GATED_DELTA, grid, constants, bindings)
    }
}
