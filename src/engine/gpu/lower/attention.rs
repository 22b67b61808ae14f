//! Lowers RoPE, and attention both whole and split along the context.

use minijinja::context;

use super::lowering::Lowering;
use crate::engine::{
    gpu::{
        attention_plan::AttentionTile,
        binding::{Binding, ElementType},
        dispatch::{DispatchGrid, GridDepth, GridRows},
        kernel::GpuKernel,
        shader::{Shader, float_literal, template_value},
    },
    program::{Attention, PAGE_SIZE, Rope, Rows},
};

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
                page_size => PAGE_SIZE,
                table => op.table,
                tables => self.program.rope_tables.len(),
            },
            bindings,
            grid: DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.qkv)),
        }
    }

    /// Returns the kernels for single tokens and for tiles, and the one that merges a split attention.
    pub(super) fn lower_attention(&self, op: &Attention) -> Vec<GpuKernel<'a>> {
        let mut kernels = vec![self.attention_kernel(op, self.attention.decode, GridRows::SingleTokens)];
        if self.planner.capacity.rows(Rows::Tokens) > 1 {
            kernels.push(self.attention_kernel(op, self.attention.prefill, GridRows::QueryTiles));
        }
        if self.attention.can_split() {
            kernels.push(self.merge_kernel(op));
        }
        kernels
    }

    fn attention_kernel(&self, op: &Attention, tile: AttentionTile, rows: GridRows) -> GpuKernel<'a> {
        let can_split = self.attention.can_split();
        let mut bindings = vec![
            self.bind_vec4s("queries", op.queries),
            self.bind_vec4s("output", op.output).writable(),
            Binding::vec4s("keys", self.cache_pool.keys(op.layer)).streamed(),
            Binding::vec4s("values", self.cache_pool.values(op.layer)).streamed(),
        ];
        if can_split {
            bindings.push(self.bind_partial_results().writable());
        }
        GpuKernel {
            shader: Shader::ATTENTION,
            threads: tile.threads,
            constants: context! {
                can_split,
                rows => if let GridRows::QueryTiles = rows { "query_tiles" } else { "single_tokens" },
                tile_tokens => tile.tile_tokens,
                unroll => tile.unroll,
                tile_heads => tile.tile_heads,
                heads => template_value(&self.program.heads),
                page_size => PAGE_SIZE,
                window => op.window,
            },
            bindings,
            grid: DispatchGrid { depth: GridDepth::KvSplits, ..DispatchGrid::per_row(rows, tile.head_groups) },
        }
    }

    fn merge_kernel(&self, op: &Attention) -> GpuKernel<'a> {
        let grid = DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.output));
        GpuKernel {
            shader: Shader::ATTENTION_MERGE,
            threads: self.tuning.row_threads,
            constants: context! { heads => template_value(&self.program.heads) },
            bindings: vec![self.bind_partial_results(), self.bind_vec4s("output", op.output).writable()],
            grid: DispatchGrid { depth: GridDepth::OneIfKvSplit, ..grid },
        }
    }

    fn bind_partial_results(&self) -> Binding<'a> {
        Binding::array("partial_results", &self.scratch.attention_results, ElementType::Vec4F32)
    }
}
