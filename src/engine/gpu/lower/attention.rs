//! Lowers RoPE, and attention both whole and split along the context.

use minijinja::context;

use super::lowering::Lowering;
use crate::engine::{
    gpu::{
        binding::{Binding, ElementType},
        compiler::GpuKernel,
        dispatch::{DispatchGrid, GridDepth, GridRows},
        shader::{Shader, float_literal, template_value},
    },
    program::{Attention, PAGE_SIZE, Rope},
};

/// Whether one workgroup attends to a token's whole context, or several share it.
#[derive(Clone, Copy, PartialEq)]
enum AttentionMode {
    Whole,
    Split,
}

impl<'a> Lowering<'a> {
    pub(super) fn lower_rope(&self, op: &Rope, op_index: usize) -> GpuKernel<'a> {
        let mut bindings = vec![
            self.bind_vec4s("qkv", op.qkv),
            self.bind_vec4s("queries", op.queries).writable(),
            Binding::vec4s("keys", self.cache_pool.keys(op.layer)).writable(),
            Binding::vec4s("values", self.cache_pool.values(op.layer)).writable(),
        ];
        let mut norm_epsilon = None;
        if let Some(norm) = &op.qk_norm {
            bindings.push(Binding::vec4s("vectors", self.weight_vectors(op_index)));
            norm_epsilon = Some(float_literal(norm.epsilon));
        }
        GpuKernel {
            shader: Shader::ROPE_AND_CACHE,
            threads: self.tuning.row_threads,
            constants: context! {
                norm_epsilon,
                heads => template_value(&self.program.heads),
                table => op.table,
                tables => self.program.rope_tables.len(),
            },
            bindings,
            grid: DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.qkv)),
        }
    }

    /// Returns the kernels of attention. A step runs either the first one, or the other two.
    pub(super) fn lower_attention(&self, op: &Attention) -> Vec<GpuKernel<'a>> {
        let mut kernels = vec![self.attention_kernel(op, AttentionMode::Whole)];
        if self.kv_splitter.can_split() {
            kernels.push(self.attention_kernel(op, AttentionMode::Split));
            kernels.push(self.merge_kernel(op));
        }
        kernels
    }

    fn attention_kernel(&self, op: &Attention, mode: AttentionMode) -> GpuKernel<'a> {
        let is_split = mode == AttentionMode::Split;
        let output = if is_split { self.bind_partial_results("output") } else { self.bind_vec4s("output", op.output) };
        let depth = if is_split { GridDepth::KvSplits } else { GridDepth::OneUnlessKvSplit };
        GpuKernel {
            shader: Shader::ATTENTION,
            threads: self.kv_splitter.threads,
            constants: context! {
                is_split,
                teams => self.kv_splitter.teams,
                heads => template_value(&self.program.heads),
                page_size => PAGE_SIZE,
                window => op.window,
            },
            bindings: vec![
                self.bind_vec4s("queries", op.queries),
                output.writable(),
                Binding::vec4s("keys", self.cache_pool.keys(op.layer)),
                Binding::vec4s("values", self.cache_pool.values(op.layer)),
            ],
            grid: DispatchGrid { depth, ..DispatchGrid::per_row(GridRows::Tokens, self.program.heads.query) },
        }
    }

    fn merge_kernel(&self, op: &Attention) -> GpuKernel<'a> {
        let grid = DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.output));
        GpuKernel {
            shader: Shader::ATTENTION_MERGE,
            threads: self.tuning.row_threads,
            constants: context! { heads => template_value(&self.program.heads) },
            bindings: vec![
                self.bind_partial_results("partial_results"),
                self.bind_vec4s("output", op.output).writable(),
            ],
            grid: DispatchGrid { depth: GridDepth::OneIfKvSplit, ..grid },
        }
    }

    fn bind_partial_results(&self, name: &str) -> Binding<'a> {
        Binding::array(name, &self.kv_splitter.partial_results, ElementType::Vec4F32)
    }
}
