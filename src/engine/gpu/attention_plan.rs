//! Fits the attention kernels to a model's heads, and decides when to split them along the context.

use super::{
    tensor::VEC4,
    tuning::{AttentionKernel, Tuning},
};
use crate::engine::program::Heads;

/// The splits are limited, because the merge goes through them one by one.
const MAX_SPLITS: usize = 32;
/// The queries of a workgroup have at most this many values, which take 8 KiB of its memory.
const MAX_QUERY_VALUES: usize = 2048;
/// The teams of a workgroup are limited, because it merges them one by one.
const MAX_TEAMS: usize = 16;
/// One turn of an inner loop has at most this many products of two `vec4`s, so that the shader compiles quickly.
const MAX_UNROLLED_PRODUCTS: usize = 32;
/// A workgroup with fewer threads has so many blocks that its inner loops must be unrolled in full. llvmpipe would
/// otherwise leave them, after 65,535 iterations in all.
const MIN_THREADS_WITH_LOOPS: usize = 64;

/// The workgroups of attention in one program.
#[derive(Clone, Copy)]
pub(super) struct AttentionPlan {
    pub decode: AttentionTile,
    pub prefill: AttentionTile,
    head_vec4s: usize,
}

/// The queries that one workgroup takes.
#[derive(Clone, Copy)]
pub(super) struct AttentionTile {
    /// This is a whole number of teams, each with one thread for each `vec4` of a head.
    pub threads: usize,
    pub tile_tokens: usize,
    /// This many query heads, which divides the number that share a KV head.
    pub tile_heads: usize,
    /// An inner loop takes this many items at a time, which divides the number of `vec4`s in a head.
    pub unroll: usize,
    /// The number of workgroups that cover all query heads.
    pub head_groups: usize,
    min_workgroups: usize,
}

impl AttentionTile {
    fn new(kernel: AttentionKernel, heads: Heads, max_tokens: usize) -> Self {
        let head_vec4s = heads.size / VEC4;
        let max_queries = kernel.queries.min(MAX_QUERY_VALUES / heads.size);
        let tile_heads = largest_divisor(heads.query / heads.kv, max_queries);
        let tile_tokens = (max_queries / tile_heads).min(max_tokens);
        let has_loops = kernel.threads >= MIN_THREADS_WITH_LOOPS;
        let max_unroll = if has_loops { MAX_UNROLLED_PRODUCTS / (tile_heads * tile_tokens) } else { head_vec4s };
        Self {
            threads: (kernel.threads / head_vec4s).clamp(1, MAX_TEAMS) * head_vec4s,
            tile_tokens,
            tile_heads,
            unroll: largest_divisor(head_vec4s, max_unroll),
            head_groups: heads.query / tile_heads,
            min_workgroups: kernel.min_workgroups,
        }
    }
}

/// Returns the largest divisor of `number` that is at most `limit`.
fn largest_divisor(number: usize, limit: usize) -> usize {
    (1..=limit).rfind(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1)
}

impl AttentionPlan {
    pub fn new(tuning: &Tuning, heads: Heads) -> Self {
        // A recurrent model has no heads, so the counts are raised to the smallest.
        let heads = Heads { query: heads.query.max(1), kv: heads.kv.max(1), size: heads.size.max(VEC4) };
        Self {
            decode: AttentionTile::new(tuning.decode_attention, heads, 1),
            prefill: AttentionTile::new(tuning.prefill_attention, heads, usize::MAX),
            head_vec4s: heads.size / VEC4,
        }
    }

    /// Returns whether the smallest step has room for two splits.
    pub fn can_split(&self) -> bool {
        [self.decode, self.prefill].iter().any(|tile| tile.min_workgroups >= 2 * tile.head_groups)
    }

    /// Returns the size of the results of a split attention. Each query of each workgroup leaves a head's weighted
    /// values, and then one `vec4` with the state of its softmax.
    pub fn partial_result_bytes(&self) -> usize {
        let workgroups = self.decode.min_workgroups.max(self.prefill.min_workgroups);
        let queries = self.decode.tile_heads.max(self.prefill.tile_tokens * self.prefill.tile_heads);
        workgroups * queries * (self.head_vec4s + 1) * size_of::<[f32; VEC4]>()
    }

    /// Returns the number of splits for a step, as flash-decoding does. One means that attention is not split.
    pub fn split_count(&self, single_tokens: usize, query_tiles: usize, longest_context: usize) -> usize {
        let workgroups = single_tokens * self.decode.head_groups + query_tiles * self.prefill.head_groups;
        let tile = if query_tiles > 0 { self.prefill } else { self.decode };
        let splits_that_fit = tile.min_workgroups / workgroups.max(1);
        splits_that_fit.min(longest_context / tile.threads).clamp(1, MAX_SPLITS)
    }
}
