//! Decides how many workgroups share the context of one token and head in attention, as flash-decoding does.

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    tensor::VEC4,
    tuning::Tuning,
};
use crate::engine::program::{Heads, Step};

/// The splits are limited, because the merge goes through them one by one.
const MAX_SPLITS: usize = 32;

/// The workgroup shape of attention, and the memory in which a split attention leaves its results.
pub(super) struct KvSplitter {
    /// For each workgroup, a head's weighted values and then one `vec4` with the state of its softmax.
    pub partial_results: wgpu::Buffer,
    /// The number of teams in a workgroup. A team has one thread for each `vec4` of a head.
    pub teams: usize,
    /// The number of threads in a workgroup, which is also the number of keys that it scores at a time.
    pub threads: usize,
    max_workgroups: usize,
    query_heads: usize,
}

impl KvSplitter {
    pub fn new(context: &GpuContext, tuning: Tuning, heads: Heads) -> Result<Self, OutOfDeviceMemory> {
        // A recurrent model has no heads, so the counts are raised to one.
        let head_vec4s = (heads.size / VEC4).max(1);
        let query_heads = heads.query.max(1);
        let teams = (tuning.attention_threads / head_vec4s).max(1);
        let result_bytes = (head_vec4s + 1) * size_of::<[f32; VEC4]>();
        Ok(Self {
            partial_results: context.create_storage_buffer(tuning.attention_workgroups * result_bytes)?,
            teams,
            threads: teams * head_vec4s,
            max_workgroups: tuning.attention_workgroups,
            query_heads,
        })
    }

    /// Returns whether even the smallest step has room for two splits.
    pub fn can_split(&self) -> bool {
        self.max_workgroups >= 2 * self.query_heads
    }

    /// Returns the number of splits for a step. One means that attention is not split.
    pub fn split_count(&self, step: &Step) -> usize {
        let splits_that_fit = self.max_workgroups / (self.query_heads * step.tokens.len());
        let longest_context = step.spans.iter().map(|span| span.positions().end).max().unwrap_or(0);
        let key_blocks = longest_context / self.threads;
        splits_that_fit.min(key_blocks).clamp(1, MAX_SPLITS)
    }
}
