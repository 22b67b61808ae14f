//! Lowers RWKV's ops.

use minijinja::context;

use super::{heads::HeadGrid, lowering::Lowering};
use crate::engine::{
    gpu::{
        binding::Binding,
        dispatch::{DispatchGrid, GridRows},
        kernel::GpuKernel,
        shader::Shader,
        tensor::VEC4,
    },
    program::{BufferId, Decay, DeltaTerms, MatrixWkv, TokenShift, UpdateRule, ValueResidual, Wkv4},
};

impl<'a> Lowering<'a> {
    pub(super) fn lower_token_shift(&self, op: &TokenShift, op_index: usize) -> GpuKernel<'a> {
        let mut bindings = vec![
            self.bind_vec4s("input", op.input),
            Binding::vec4s("state", self.cache_pool.state(op.state)).writable(),
        ];
        for (index, &output) in op.outputs.iter().enumerate() {
            bindings.push(self.bind_vec4s(&format!("output{index}"), output).writable());
        }
        let has_fixed_mix = !op.mix_weights.is_empty();
        if has_fixed_mix {
            bindings.push(Binding::vec4s("vectors", self.weight_vectors(op_index)));
        }
        GpuKernel {
            shader: Shader::TOKEN_SHIFT,
            threads: self.tuning.row_threads,
            constants: context! { has_fixed_mix, output_count => op.outputs.len(), updates_state => op.updates_state },
            bindings,
            grid: DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.input)),
        }
    }

    pub(super) fn lower_wkv4(&self, op: &Wkv4, op_index: usize) -> GpuKernel<'a> {
        let width = op.decay.len();
        let threads = self.tuning.head_threads;
        GpuKernel {
            shader: Shader::WKV4,
            threads,
            constants: context! { width },
            bindings: vec![
                self.bind_scalars("receptance", op.receptance),
                self.bind_scalars("key", op.key),
                self.bind_scalars("value", op.value),
                self.bind_scalars("output", op.output).writable(),
                Binding::scalars("state", self.cache_pool.state(op.state)).writable(),
                Binding::scalars("vectors", self.weight_vectors(op_index)),
            ],
            grid: DispatchGrid::per_row(GridRows::Spans, width.div_ceil(threads)),
        }
    }

    pub(super) fn lower_delta_terms(&self, op: &DeltaTerms, op_index: usize) -> GpuKernel<'a> {
        let mut bindings = vec![
            self.bind_scalars("key", op.key),
            self.bind_scalars("learning_rate", op.learning_rate).writable(),
            self.bind_scalars("removal_key", op.removal_key).writable(),
            self.bind_scalars("replacement_key", op.replacement_key).writable(),
            Binding::scalars("vectors", self.weight_vectors(op_index)),
        ];
        if let Some(ValueResidual { value, first_value, mix_weight }) = op.value_residual {
            bindings.push(self.bind_scalars("value", value).writable());
            bindings.push(self.bind_scalars("first_value", first_value));
            bindings.push(self.bind_scalars("value_mix", mix_weight));
        }
        let constants = context! { has_value_residual => op.value_residual.is_some() };
        self.head_kernel(Shader::DELTA_TERMS, self.per_token_head_grid(op.key, op.head_size), constants, bindings)
    }

    pub(super) fn lower_matrix_wkv(&self, op: &MatrixWkv, op_index: usize) -> GpuKernel<'a> {
        // The kernel goes down a column of the state four rows at a time, if the head size allows that.
        let lanes = if op.head_size.is_multiple_of(VEC4) { VEC4 } else { 1 };
        let bind_lanes = if lanes == VEC4 { Binding::vec4s } else { Binding::scalars };
        let bind_streamed = |name: &str, buffer: BufferId| bind_lanes(name, &self.activations[buffer]).streamed();

        let mut bindings = vec![
            bind_streamed("receptance", op.receptance),
            bind_streamed("key", op.key),
            self.bind_scalars("value", op.value),
            self.bind_scalars("output", op.output).writable(),
            Binding::scalars("state", self.cache_pool.state(op.state)).writable(),
        ];
        if let Decay::Computed(decay) = op.decay {
            bindings.push(bind_streamed("decay", decay));
        }
        if let UpdateRule::Delta { removal_key, learning_rate } = op.rule {
            bindings.push(bind_streamed("removal_key", removal_key));
            bindings.push(bind_streamed("learning_rate", learning_rate));
        }
        if let Some(vectors) = &self.weights[op_index].vectors {
            bindings.push(bind_lanes("vectors", vectors));
        }

        let constants = context! {
            lanes,
            is_delta_rule => matches!(op.rule, UpdateRule::Delta { .. }),
            has_fixed_decay => matches!(op.decay, Decay::Fixed(_)),
        };
        // Each thread keeps one column of the state in its registers.
        let grid =
            HeadGrid { rows: GridRows::Spans, buffer: op.key, head_size: op.head_size, threads_per_head: op.head_size };
        self.head_kernel(Shader::MATRIX_WKV, grid, constants, bindings)
    }
}
