//! The paged KV cache, laid out as panels, and the op that rotates and stores a step's keys.

use std::{io, ops::Range};

use half::{f16, slice::HalfFloatSliceExt};
use memmap2::MmapMut;

use super::{
    memory::{self, ActivationView, Shared},
    norm::dot,
    simd::{Simd, SimdKernel, WIDEST},
};
use crate::engine::{
    config::Precision,
    program::{Heads, PAGE, Rope},
};

/// One layer: `[page, kv head, keys | values]`.
pub(super) struct Cache {
    memory: MmapMut,
    pages: usize,
    heads: Heads,
    precision: Precision,
}

impl Cache {
    pub fn new(pages: usize, heads: Heads, precision: Precision) -> io::Result<Self> {
        let bytes = pages * heads.kv * PAGE * (heads.size + padded(heads.size)) * precision.bytes();
        Ok(Self { memory: memory::zeroed(bytes)?, pages, heads, precision })
    }

    pub fn copy(&mut self, from: u32, to: u32) {
        let bytes = self.memory.len() / self.pages;
        self.memory.copy_within(from as usize * bytes..(from as usize + 1) * bytes, to as usize * bytes);
    }

    pub fn view(&mut self) -> KvPages {
        KvPages {
            start: Shared(self.memory.as_mut_ptr()),
            count: self.pages,
            heads: self.heads,
            precision: self.precision,
        }
    }
}

/// A head's size in whole panels.
pub(super) fn padded(size: usize) -> usize {
    size.next_multiple_of(2 * WIDEST)
}

pub(super) struct KvPages {
    start: Shared<u8>,
    count: usize,
    pub heads: Heads,
    pub precision: Precision,
}

impl KvPages {
    /// Panels that run across the page's tokens, each as deep as the head.
    #[inline(always)]
    pub fn keys(&self, page: usize, head: usize) -> *mut u8 {
        assert!(page < self.count && head < self.heads.kv, "a page outside the cache");
        let block = PAGE * (self.heads.size + padded(self.heads.size)) * self.precision.bytes();
        self.start.0.wrapping_add((page * self.heads.kv + head) * block)
    }

    /// Panels that run across the head, each as deep as the page.
    #[inline(always)]
    pub fn values(&self, page: usize, head: usize) -> *mut u8 {
        self.keys(page, head).wrapping_add(PAGE * self.heads.size * self.precision.bytes())
    }
}

/// Safe to run where the buffers have a row for each slot, and the slots differ.
pub(super) struct RopeAndCache<'a> {
    pub op: &'a Rope,
    pub qkv: ActivationView,
    pub queries: ActivationView,
    pub pages: KvPages,
    pub slots: &'a [usize],
    /// `[token, head size]`.
    pub rotations: &'a [f32],
}

impl RopeAndCache<'_> {
    /// A task takes a page's worth of tokens, since the keys of neighbours share cache lines.
    pub fn tasks(&self) -> usize {
        self.slots.len().div_ceil(PAGE)
    }

    fn rows(&self, task: usize) -> Range<usize> {
        task * PAGE..self.slots.len().min((task + 1) * PAGE)
    }

    /// Stores one token's keys and values, which follow each other in `both`.
    #[inline(always)]
    unsafe fn store<T: Copy>(&self, both: &[T], slot: usize, across: usize) {
        let (page, token, Heads { kv, size, .. }) = (slot / PAGE, slot % PAGE, self.pages.heads);
        for head in 0..kv {
            let (keys, values) = (self.pages.keys(page, head).cast::<T>(), self.pages.values(page, head).cast::<T>());
            // SAFETY: these are the token's own places within the head's block.
            unsafe {
                let column = keys.add(token / across * size * across + token % across);
                for (at, key) in both[head * size..][..size].iter().enumerate() {
                    *column.add(at * across) = *key;
                }
                for (panel, part) in both[(kv + head) * size..][..size].chunks(across).enumerate() {
                    values.add((panel * PAGE + token) * across).copy_from_nonoverlapping(part.as_ptr(), part.len());
                }
            }
        }
    }
}

impl SimdKernel for RopeAndCache<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Heads { query, kv, size } = self.pages.heads;
        let (mut both, mut halves) = (vec![0.0; 2 * kv * size], vec![f16::ZERO; 2 * kv * size]);
        for row in self.rows(task) {
            // SAFETY: the rows are this task's own.
            let (qkv, queries) =
                unsafe { (self.qkv.part(row, &(0..self.qkv.width)), self.queries.part_mut(row, &(0..query * size))) };
            queries.copy_from_slice(&qkv[..query * size]);
            both.copy_from_slice(&qkv[query * size..]);
            let rotation = self.rotations[row * size..][..size].as_chunks::<2>().0;
            for (index, head) in queries.chunks_exact_mut(size).chain(both.chunks_exact_mut(size).take(kv)).enumerate()
            {
                if let Some((weights, epsilon)) = &self.op.norm {
                    let scale = (unsafe { dot::<S>(head, head) } / size as f32 + epsilon).sqrt().recip();
                    for (value, weight) in head.iter_mut().zip(&weights[usize::from(index >= query)]) {
                        *value *= scale * weight;
                    }
                }
                for (pair, [cos, sin]) in head.as_chunks_mut::<2>().0.iter_mut().zip(rotation) {
                    *pair = [pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin];
                }
            }
            match self.pages.precision {
                Precision::Fp32 => unsafe { self.store(&both, self.slots[row], 2 * S::LANES) },
                Precision::Fp16 => {
                    halves.convert_from_f32_slice(&both);
                    unsafe { self.store(&halves, self.slots[row], 2 * S::LANES) }
                }
            }
        }
    }
}
