//! Gives the lowering of every op access to the program and to its memory on the device.

use crate::engine::{
    capacity::Capacity,
    gpu::{
        binding::Binding, cache_pool::CachePool, kv_split::KvSplitter, routes::RouteBuffers, tensor::GpuTensor,
        tuning::Tuning, weights::GpuWeights,
    },
    program::{BufferId, Norm, Program},
};

/// A program, and the memory that an executor has allocated for it.
pub(in crate::engine::gpu) struct Lowering<'a> {
    pub program: &'a Program,
    pub tuning: Tuning,
    pub capacity: Capacity,
    /// The memory of each of the program's buffers.
    pub activations: &'a [GpuTensor],
    /// The weights of each op.
    pub weights: &'a [GpuWeights],
    pub cache_pool: &'a CachePool,
    pub kv_splitter: &'a KvSplitter,
    /// Only a program with experts has these buffers.
    pub routes: Option<&'a RouteBuffers>,
}

impl<'a> Lowering<'a> {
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
