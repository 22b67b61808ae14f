//! The CPU kernel that applies RoPE to a step's queries and keys, and stores its keys and values in the KV cache.

use half::{f16, slice::HalfFloatSliceExt};

use super::{
    activations::ActivationView,
    kv_cache::KvCacheView,
    simd::{Simd, SimdKernel, dot},
};
use crate::engine::{
    config::Precision,
    program::{Heads, PAGE_SIZE, QkNorm, Rope},
};

/// A task takes a page's worth of tokens, since the keys of neighbouring tokens share cache lines.
const TOKENS_PER_TASK: usize = PAGE_SIZE;

/// Runs a `Rope` op.
///
/// # Safety
/// The views are those of the op's buffers. `Program::validate` ensures that they are distinct, have a row for every
/// token, and have the widths that the cache's heads imply. `cache_slots` come from a step that has passed
/// `StepValidator::validate`, so there is one for each token and they are distinct.
pub(super) struct RopeKernel<'a> {
    pub op: &'a Rope,
    pub qkv: ActivationView<'a>,
    pub queries: ActivationView<'a>,
    pub cache: KvCacheView<'a>,
    pub cache_slots: &'a [usize],
    /// The cosine and sine for each pair of values in a head: `[token, table, head size]`.
    pub rotations: &'a [f32],
    /// The number of values that one token has in `rotations`.
    pub rotation_length: usize,
}

impl SimdKernel for RopeKernel<'_> {
    fn task_count(&self) -> usize {
        self.cache_slots.len().div_ceil(TOKENS_PER_TASK)
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Heads { query: query_heads, kv: kv_heads, size } = self.cache.heads;
        let query_width = query_heads * size;
        let mut keys_and_values = vec![0.0; 2 * kv_heads * size];
        let mut as_f16 = vec![f16::ZERO; 2 * kv_heads * size];

        for row in task * TOKENS_PER_TASK..self.cache_slots.len().min((task + 1) * TOKENS_PER_TASK) {
            // SAFETY: the row and the columns exist by the kernel's conditions, and no task writes `qkv`.
            let qkv = unsafe { self.qkv.slice(row, &(0..self.qkv.width)) };
            // SAFETY: the row and the columns exist likewise, and only this task uses this row.
            let queries = unsafe { self.queries.slice_mut(row, &(0..query_width)) };
            queries.copy_from_slice(&qkv[..query_width]);
            keys_and_values.copy_from_slice(&qkv[query_width..]);

            let rotation_start = row * self.rotation_length + self.op.table * size;
            let (rotation, _) = self.rotations[rotation_start..][..size].as_chunks::<2>();
            let keys = keys_and_values.chunks_exact_mut(size).take(kv_heads);
            for (index, head) in queries.chunks_exact_mut(size).chain(keys).enumerate() {
                if let Some(QkNorm { query_weight, key_weight, epsilon }) = &self.op.qk_norm {
                    let weight = if index < query_heads { query_weight } else { key_weight };
                    let mean_square = unsafe { dot::<S>(head, head) } / size as f32;
                    let scale = (mean_square + epsilon).sqrt().recip();
                    for (value, weight) in head.iter_mut().zip(weight) {
                        *value *= scale * weight;
                    }
                }
                let (pairs, _) = head.as_chunks_mut::<2>();
                for (pair, [cos, sin]) in pairs.iter_mut().zip(rotation) {
                    *pair = [pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin];
                }
            }

            // SAFETY: the float type matches the precision, and no other token has this slot.
            unsafe {
                match self.cache.precision {
                    Precision::Fp32 => self.cache.store(&keys_and_values, self.cache_slots[row], 2 * S::LANES),
                    Precision::Fp16 => {
                        as_f16.convert_from_f32_slice(&keys_and_values);
                        self.cache.store(&as_f16, self.cache_slots[row], 2 * S::LANES);
                    }
                }
            }
        }
    }
}
