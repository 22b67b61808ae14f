//! Lowers a matmul to the kernels that its plans name.

use std::ops::RangeInclusive;

use minijinja::{Value, context, value::merge_maps};

use super::{fusion::fusable_norm, lowering::Lowering, matmul_input::InputConversion};
use crate::engine::{
    gpu::{
        binding::{Binding, ElementType},
        dispatch::{DispatchGrid, GridDepth},
        kernel::GpuKernel,
        matmul_plan::{BatchPlan, PartPlan},
        shader::{Shader, float_literal, template_value},
        tensor::GpuTensor,
        tuning::{MatmulKernel, MatmulWork, TILE_CHUNKS},
        weights::MatrixPart,
    },
    program::{DECAY_BOUND, ExpertMatmul, GELU_CUBIC, GELU_LINEAR, Matmul, Norm, Rows},
    weights::NF4_LEVELS,
};

impl<'a> Lowering<'a> {
    pub(super) fn lower_matmul(&self, op: &Matmul, op_index: usize) -> Vec<GpuKernel<'a>> {
        let plans = self.planner.plan(op, &self.weights[op_index].matrix_parts);
        plans.iter().flat_map(|plan| self.lower_plan(op, op_index, plan)).collect()
    }

    /// Lowers the matmuls of experts to the same kernels, which then look up their rows and weights in a list of tiles.
    pub(super) fn lower_expert_matmul(&self, op: &ExpertMatmul, op_index: usize) -> Vec<GpuKernel<'a>> {
        let mut kernels = Vec::new();
        for plan in &self.expert_plans {
            let part = PartPlan { kernel: plan.kernel, depth_splits: 1 };
            let parts = vec![part; self.weights[op_index].matrix_parts.len()];
            let plan = BatchPlan { row_counts: plan.token_counts.clone(), parts, can_fuse_norm: false };
            kernels.extend(self.lower_plan(&op.experts[0], op_index, &plan));
        }
        kernels
    }

    fn lower_plan(&self, op: &Matmul, op_index: usize, plan: &BatchPlan) -> Vec<GpuKernel<'a>> {
        let fused_norm = self.fused_norm_before(op_index).filter(|_| plan.can_fuse_norm);
        let mut kernels = Vec::new();
        let mut latest_conversion = None;
        for (part, &PartPlan { kernel, depth_splits }) in self.weights[op_index].matrix_parts.iter().zip(&plan.parts) {
            let conversion = self.input_conversion(kernel, op.input);
            if let Some(needed) = conversion
                && latest_conversion.replace(needed) != Some(needed)
            {
                kernels.push(self.conversion_kernel(op.input, needed, plan.row_counts.clone()));
            }
            let builder = MatmulKernelBuilder { lowering: self, op, part, depth_splits, row_counts: &plan.row_counts };
            kernels.push(builder.main_kernel(kernel, conversion, fused_norm));
            if depth_splits > 1 {
                kernels.push(builder.merge_kernel());
            }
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

/// Makes the kernels for one part of a matmul's weight, in the steps with certain numbers of rows.
struct MatmulKernelBuilder<'a, 'b> {
    lowering: &'b Lowering<'a>,
    op: &'b Matmul,
    part: &'a MatrixPart,
    depth_splits: usize,
    row_counts: &'b RangeInclusive<usize>,
}

impl<'a> MatmulKernelBuilder<'a, '_> {
    fn main_kernel(
        &self,
        kernel: MatmulKernel,
        conversion: Option<InputConversion>,
        fused_norm: Option<FusedNorm<'a>>,
    ) -> GpuKernel<'a> {
        let lowering = self.lowering;
        let is_depth_split = self.depth_splits > 1;
        let has_input_scales = conversion == Some(InputConversion::ScaledF16);

        let mut bindings =
            if is_depth_split { vec![self.bind_split_sums().writable()] } else { self.output_bindings() };
        let weights = Binding::array("weights", &self.part.weights, ElementType::Vec4U32);
        bindings.push(weights.with_stride(self.part.layout.panel_lines).streamed());
        let input = match conversion {
            Some(conversion) => lowering.bind_converted("input", self.op.input, conversion),
            None => lowering.bind_vec4s("input", fused_norm.map_or(self.op.input, |norm| norm.op.input)),
        };
        bindings.push(input.streamed());
        bindings.extend(fused_norm.map(|norm| Binding::vec4s("norm_weight", norm.weight).streamed()));
        bindings.extend(has_input_scales.then(|| lowering.bind_input_scales()));
        if self.part.experts.is_some() {
            bindings.push(Binding::array("tiles", &lowering.routes().tiles, ElementType::U32));
        }

        let (shader, own_constants) = match kernel {
            MatmulKernel::Streamed { work, .. } => (Shader::MATMUL_STREAMED, self.streamed_constants(work, fused_norm)),
            MatmulKernel::Integer { .. } => (Shader::MATMUL_INTEGER, context! {}),
            MatmulKernel::Looped { step_chunks, .. } => (Shader::MATMUL_LOOPED, context! { step_chunks }),
            MatmulKernel::Tiled { .. } => (Shader::MATMUL_TILED, context! {}),
            MatmulKernel::Cooperative { .. } => {
                (Shader::MATMUL_COOPERATIVE, context! { matrix_size => lowering.features.matrix_size })
            }
        };
        GpuKernel {
            shader,
            threads: kernel.threads(&lowering.features),
            constants: context! {
                is_depth_split,
                has_input_scales,
                uses_f16 => kernel.uses_f16(),
                tokens => kernel.tokens_per_workgroup(),
                tile => template_value(&kernel.tile()),
                format => self.part.layout.format.name(),
                nf4_levels => template_value(&NF4_LEVELS),
                ..merge_maps([own_constants, self.common_constants()])
            },
            bindings,
            grid: DispatchGrid {
                rows_per_workgroup: kernel.tokens_per_workgroup(),
                depth: GridDepth::Fixed(self.depth_splits),
                ..self.grid(kernel.panels_per_workgroup())
            },
        }
    }

    fn streamed_constants(&self, work: MatmulWork, fused_norm: Option<FusedNorm>) -> Value {
        context! {
            is_split_k => work == MatmulWork::SplitK,
            input_width => self.op.weight.columns(),
            norm_epsilon => fused_norm.map(|norm| float_literal(norm.op.epsilon)),
            is_gathering => fused_norm.is_some_and(|norm| self.lowering.is_gathering(norm.op)),
        }
    }

    fn merge_kernel(&self) -> GpuKernel<'a> {
        let threads = self.lowering.tuning.row_threads;
        let mut bindings = self.output_bindings();
        bindings.push(self.bind_split_sums());
        GpuKernel {
            shader: Shader::MATMUL_MERGE,
            threads,
            constants: context! { depth_splits => self.depth_splits, ..self.common_constants() },
            bindings,
            grid: self.grid(threads),
        }
    }

    fn rows(&self) -> Rows {
        self.lowering.program.buffers[self.op.output].rows
    }

    fn grid(&self, panels_per_workgroup: usize) -> DispatchGrid {
        let workgroups = self.part.panels.len().div_ceil(panels_per_workgroup);
        DispatchGrid { row_counts: self.row_counts.clone(), ..DispatchGrid::per_row(self.rows().into(), workgroups) }
    }

    fn bind_split_sums(&self) -> Binding<'a> {
        Binding::array("split_sums", &self.lowering.scratch.split_sums, ElementType::Vec4F32)
    }

    /// Returns the buffers that the epilogue uses.
    fn output_bindings(&self) -> Vec<Binding<'a>> {
        let mut bindings = vec![self.lowering.bind_vec4s("output", self.op.output).writable()];
        bindings.extend(self.part.bias.as_ref().map(|bias| Binding::array("bias", bias, ElementType::Vec4F32)));
        bindings.extend(self.op.gate().map(|gate| self.lowering.bind_vec4s("gate", gate)));
        bindings
    }

    /// Returns the constants that `shaders/matmul.wgsl` uses.
    fn common_constants(&self) -> Value {
        context! {
            rows => template_value(&self.rows()),
            panels => self.part.panels.len(),
            first_panel => self.part.panels.start,
            experts => template_value(&self.part.experts),
            tile_chunks => TILE_CHUNKS,
            epilogue => template_value(&self.op.epilogue),
            has_bias => self.part.bias.is_some(),
            decay_bound => float_literal(DECAY_BOUND),
            gelu_linear => float_literal(GELU_LINEAR),
            gelu_cubic => float_literal(GELU_CUBIC),
            ..template_value(&self.part.layout)
        }
    }
}
