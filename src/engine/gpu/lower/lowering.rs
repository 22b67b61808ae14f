//! Gives the lowering of every op access to the program and to its memory on the device.

use crate::engine::{
    gpu::{
        attention_plan::AttentionPlan,
        binding::Binding,
        cache_pool::CachePool,
        features::AdapterFeatures,
        matmul_plan::{ExpertPlan, MatmulPlanner},
        program_memory::ProgramMemory,
        routes::RouteBuffers,
        scratch::Scratch,
        tensor::GpuTensor,
        tuning::Tuning,
        weights::GpuWeights,
    },
    program::{BufferId, Norm, Program},
};

/// A program, the memory that an executor has allocated for it, and the choice of its kernels.
pub(in crate::engine::gpu) struct Lowering<'a> {
    pub(super) program: &'a Program,
    pub(super) tuning: &'a Tuning,
    pub(super) features: AdapterFeatures,
    pub(super) planner: MatmulPlanner<'a>,
    pub(super) expert_plans: Vec<ExpertPlan>,
    pub attention: AttentionPlan,
    /// The memory of each of the program's buffers.
    pub(super) activations: &'a [GpuTensor],
    /// The weights of each op.
    pub(super) weights: &'a [GpuWeights],
    pub(super) cache_pool: &'a CachePool,
    pub(super) scratch: &'a Scratch,
    routes: Option<&'a RouteBuffers>,
}

impl<'a> Lowering<'a> {
    pub fn new(memory: &'a ProgramMemory, tuning: &'a Tuning, scratch: &'a Scratch, features: AdapterFeatures) -> Self {
        let program = &*memory.program;
        let planner = MatmulPlanner { program, tuning, capacity: memory.capacity };
        Self {
            program,
            tuning,
            features,
            planner,
            expert_plans: planner.plan_experts(),
            attention: AttentionPlan::new(tuning, program.heads),
            activations: &memory.activations,
            weights: &memory.weights,
            cache_pool: &memory.cache_pool,
            scratch,
            routes: memory.routes.as_ref(),
        }
    }

    pub(super) fn routes(&self) -> &'a RouteBuffers {
        self.routes.expect("a program with routed rows has route buffers")
    }

    pub(super) fn bind_vec4s(&self, name: &str, buffer: BufferId) -> Binding<'a> {
        Binding::vec4s(name, &self.activations[buffer])
    }

    pub(super) fn bind_scalars(&self, name: &str, buffer: BufferId) -> Binding<'a> {
        Binding::scalars(name, &self.activations[buffer])
    }

    /// Returns the tensor that has a row for each of `Op::vectors`. The op must have at least one.
    pub(super) fn weight_vectors(&self, op_index: usize) -> &'a GpuTensor {
        self.weights[op_index].vectors.as_ref().expect("the op has weight vectors")
    }

    /// Returns the number of workgroups of `Tuning::row_threads` that give a thread to each `vec4` of a buffer's row.
    pub(super) fn workgroups_per_row(&self, buffer: BufferId) -> usize {
        self.activations[buffer].row_vec4s.div_ceil(self.tuning.row_threads)
    }

    /// Returns whether a norm reads only the sampled rows of its input.
    pub(super) fn is_gathering(&self, norm: &Norm) -> bool {
        self.program.buffers[norm.input].rows != self.program.buffers[norm.output].rows
    }
}
