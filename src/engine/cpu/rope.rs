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

/// A task takes one KV head with its queries for a page's worth of tokens, since the keys of neighbouring tokens share cache lines.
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
        self.cache_slots.len().div_ceil(TOKENS_PER_TASK) * self.cache.heads.kv
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Heads { query: query_heads, kv: kv_heads, size } = self.cache.heads;
        let tasks_per_head = self.cache_slots.len().div_ceil(TOKENS_PER_TASK);
        let kv_head = task / tasks_per_head;
        let first_row = task % tasks_per_head * TOKENS_PER_TASK;
        let group_width = query_heads / kv_heads * size;
        let query_columns = kv_head * group_width..(kv_head + 1) * group_width;
        let qk_norm = self.op.qk_norm.as_ref();
        let mut key_and_value = vec![0.0; 2 * size];
        let mut as_f16 = vec![f16::ZERO; 2 * size];

        for row in first_row..self.cache_slots.len().min(first_row + TOKENS_PER_TASK) {
            // SAFETY: the row and the columns exist by the kernel's conditions, and no task writes `qkv`.
            let qkv = unsafe { self.qkv.slice(row, &(0..self.qkv.width)) };
            // SAFETY: the row and the columns exist likewise, and only this task uses them.
            let queries = unsafe { self.queries.slice_mut(row, &query_columns) };
            let (key, value) = key_and_value.split_at_mut(size);
            queries.copy_from_slice(&qkv[query_columns.clone()]);
            key.copy_from_slice(&qkv[(query_heads + kv_head) * size..][..size]);
            value.copy_from_slice(&qkv[(query_heads + kv_heads + kv_head) * size..][..size]);

            let rotation = &self.rotations[row * self.rotation_length + self.op.table * size..][..size];
            for query in queries.chunks_exact_mut(size) {
                if let Some(QkNorm { query_weight, epsilon, .. }) = qk_norm {
                    unsafe { normalize_head::<S>(query, query_weight, *epsilon) };
                }
                rotate(query, rotation);
            }
            if let Some(QkNorm { key_weight, epsilon, .. }) = qk_norm {
                unsafe { normalize_head::<S>(key, key_weight, *epsilon) };
            }
            rotate(key, rotation);

            let slot = self.cache_slots[row];
            // SAFETY: the float type matches the precision, and no other token has this slot.
            unsafe {
                match self.cache.precision {
                    Precision::Fp32 => self.cache.store(&key_and_value, slot, kv_head, 2 * S::LANES),
                    Precision::Fp16 => {
                        as_f16.convert_from_f32_slice(&key_and_value);
                        self.cache.store(&as_f16, slot, kv_head, 2 * S::LANES);
                    }
                }
            }
        }
    }
}

/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn normalize_head<S: Simd>(head: &mut [f32], weight: &[f32], epsilon: f32) {
    let mean_square = unsafe { dot::<S>(head, head) } / head.len() as f32;
    let scale = (mean_square + epsilon).sqrt().recip();
    for (value, weight) in head.iter_mut().zip(weight) {
        *value *= scale * weight;
    }
}

/// Rotates each pair of a head's values. `rotation` has a cosine and a sine for each.
#[inline(always)]
fn rotate(head: &mut [f32], rotation: &[f32]) {
    for (pair, [cos, sin]) in head.as_chunks_mut::<2>().0.iter_mut().zip(rotation.as_chunks::<2>().0) {
        *pair = [pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin];
    }
}
