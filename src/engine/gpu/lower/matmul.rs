//! Lowers a matmul to one kernel for each range of row counts: streamed kernels for a few rows, a tiled one for many.

use std::ops::RangeInclusive;

use minijinja::{Value, context, value::merge_maps};

use super::{
    experts::ExpertKernel,
    fusion::{MAX_STREAMED_ROWS, fusable_norm},
    lowering::Lowering,
};
use crate::engine::{
    gpu::{
        binding::{Binding, ElementType},
        compiler::GpuKernel,
        dispatch::DispatchGrid,
        panel_layout::PanelLayout,
        shader::{Shader, float_literal, template_value},
        tensor::GpuTensor,
        tuning::{MatmulTile, MatmulWork},
        weights::MatrixPart,
    },
    program::{DECAY_BOUND, ExpertMatmul, GELU_CUBIC, GELU_LINEAR, Matmul, Norm, Rows},
    weights::NF4_LEVELS,
};

/// The row counts that have a streamed kernel of their own. Each kernel computes as many rows as its range ends at.
const SMALL_ROW_COUNTS: [RangeInclusive<usize>; 4] = [1..=1, 2..=2, 3..=4, 5..=MAX_STREAMED_ROWS];
const LARGE_ROW_COUNTS: RangeInclusive<usize> = MAX_STREAMED_ROWS + 1..=usize::MAX;
/// Under split-K, each thread should have about this many chunks, or summing across threads outweighs the work.
const SPLIT_K_CHUNKS_PER_THREAD: usize = 4;
const MIN_SPLIT_K_THREADS: usize = 32;

impl<'a> Lowering<'a> {
    pub(super) fn lower_matmul(&self, op: &Matmul, op_index: usize) -> Vec<GpuKernel<'a>> {
        let fused_norm = self.fused_norm_before(op_index);
        let mut kernels = Vec::new();
        for part in &self.weights[op_index].matrix_parts {
            let builder = MatmulKernelBuilder::new(self, op, part);
            for row_counts in SMALL_ROW_COUNTS {
                kernels.push(builder.streamed_kernel(*row_counts.end(), row_counts, fused_norm));
            }
            kernels.push(match self.tuning.matmul_tile {
                Some(tile) => builder.tiled_kernel(tile, LARGE_ROW_COUNTS),
                None => builder.streamed_kernel(MAX_STREAMED_ROWS, LARGE_ROW_COUNTS, None),
            });
        }
        kernels
    }

    /// Lowers the matmuls of experts to the same kernels, which then look up their rows and weights in a list of tiles.
    pub(super) fn lower_expert_matmul(&self, op: &ExpertMatmul, op_index: usize) -> Vec<GpuKernel<'a>> {
        let mut kernels = Vec::new();
        for part in &self.weights[op_index].matrix_parts {
            let builder = MatmulKernelBuilder::new(self, &op.experts[0], part);
            kernels.extend(self.expert_tilings().map(|tiling| match tiling.kernel {
                ExpertKernel::Streamed { rows } => builder.streamed_kernel(rows, tiling.token_counts, None),
                ExpertKernel::Tiled(tile) => builder.tiled_kernel(tile, tiling.token_counts),
            }));
        }
        kernels
    }

    fn fused_norm_before(&self, matmul_index: usize) -> Option<FusedNorm<'a>> {
        let norm_index = matmul_index.checked_sub(1)?;
        let op = fusable_norm(self.program, norm_index)?;
        Some(FusedNorm { op, weight: self.weight_vectors(norm_index) })
    }
}

/// An RMS norm that a streamed kernel applies to its input.
#[derive(Clone, Copy)]
struct FusedNorm<'a> {
    op: &'a Norm,
    weight: &'a GpuTensor,
}

/// Makes the kernels for one part of a matmul's weight.
struct MatmulKernelBuilder<'a, 'b> {
    lowering: &'b Lowering<'a>,
    op: &'b Matmul,
    part: &'a MatrixPart,
    layout: PanelLayout,
    rows: Rows,
}

impl<'a, 'b> MatmulKernelBuilder<'a, 'b> {
    fn new(lowering: &'b Lowering<'a>, op: &'b Matmul, part: &'a MatrixPart) -> Self {
        Self { lowering, op, part, layout: part.layout, rows: lowering.program.buffers[op.output].rows }
    }

    /// Returns a kernel in which a workgroup takes `tokens` rows.
    fn streamed_kernel(
        &self,
        tokens: usize,
        row_counts: RangeInclusive<usize>,
        fused_norm: Option<FusedNorm<'a>>,
    ) -> GpuKernel<'a> {
        let threads = self.streamed_threads(tokens);
        let is_split_k = self.lowering.tuning.matmul_work == MatmulWork::SplitK;
        let panels_per_workgroup = if is_split_k { 1 } else { threads };
        let workgroups = self.part.panels.len().div_ceil(panels_per_workgroup);

        let mut bindings = self.common_bindings();
        if let Some(norm) = fused_norm {
            bindings.push(self.lowering.bind_vec4s("input", norm.op.input).streamed());
            bindings.push(Binding::vec4s("norm_weight", norm.weight).streamed());
        } else {
            bindings.push(self.lowering.bind_vec4s("input", self.op.input).streamed());
        }

        GpuKernel {
            shader: Shader::MATMUL_STREAMED,
            threads,
            constants: context! {
                tokens,
                is_split_k,
                input_width => self.op.weight.columns(),
                norm_epsilon => fused_norm.map(|norm| float_literal(norm.op.epsilon)),
                is_gathering => fused_norm.is_some_and(|norm| self.lowering.is_gathering(norm.op)),
                ..self.common_constants()
            },
            bindings,
            grid: DispatchGrid {
                rows_per_workgroup: tokens,
                row_counts,
                ..DispatchGrid::per_row(self.rows.into(), workgroups)
            },
        }
    }

    /// Returns the workgroup size of the streamed kernel for so many tokens.
    fn streamed_threads(&self, tokens: usize) -> usize {
        let tuning = self.lowering.tuning;
        let max_threads = if tokens == 1 { tuning.single_token_threads } else { tuning.multi_token_threads };
        match tuning.matmul_work {
            MatmulWork::PanelPerThread => max_threads,
            MatmulWork::SplitK => {
                let useful_threads = (self.layout.chunks / SPLIT_K_CHUNKS_PER_THREAD).next_power_of_two();
                useful_threads.max(MIN_SPLIT_K_THREADS).min(max_threads)
            }
        }
    }

    fn tiled_kernel(&self, tile: MatmulTile, row_counts: RangeInclusive<usize>) -> GpuKernel<'a> {
        let mut bindings = self.common_bindings();
        bindings.push(self.lowering.bind_vec4s("input", self.op.input).streamed());
        let workgroups = self.part.panels.len().div_ceil(tile.tile_panels);
        GpuKernel {
            shader: Shader::MATMUL_TILED,
            threads: tile.tile_panels * tile.threads_per_panel,
            constants: merge_maps([template_value(&tile), self.common_constants()]),
            bindings,
            grid: DispatchGrid {
                rows_per_workgroup: tile.threads_per_panel * tile.tokens_per_thread,
                row_counts,
                ..DispatchGrid::per_row(self.rows.into(), workgroups)
            },
        }
    }

    /// Returns the buffers that `shaders/matmul.wgsl` uses.
    fn common_bindings(&self) -> Vec<Binding<'a>> {
        let weights = Binding::array("weights", &self.part.weights, ElementType::Vec4U32);
        let mut bindings = vec![
            self.lowering.bind_vec4s("output", self.op.output).writable(),
            weights.with_stride(self.layout.panel_lines).streamed(),
        ];
        if let Some(bias) = &self.part.bias {
            bindings.push(Binding::array("bias", bias, ElementType::Vec4F32));
        }
        if let Some(gate) = self.op.gate() {
            bindings.push(self.lowering.bind_vec4s("gate", gate));
        }
        if self.part.experts.is_some() {
            bindings.push(Binding::array("tiles", &self.lowering.routes().tiles, ElementType::U32));
        }
        bindings
    }

    /// Returns the constants that `shaders/matmul.wgsl` uses.
    fn common_constants(&self) -> Value {
        context! {
            rows => template_value(&self.rows),
            panels => self.part.panels.len(),
            first_panel => self.part.panels.start,
            experts => template_value(&self.part.experts),
            format => self.layout.format.name(),
            epilogue => template_value(&self.op.epilogue),
            has_bias => self.part.bias.is_some(),
            nf4_levels => template_value(&NF4_LEVELS),
            decay_bound => float_literal(DECAY_BOUND),
            gelu_linear => float_literal(GELU_LINEAR),
            gelu_cubic => float_literal(GELU_CUBIC),
            ..template_value(&self.layout)
        }
    }
}
