//! The CPU executor's paged KV cache. Keys and values are laid out as panels, so attention can use the matmul's tile.

use std::io;

use super::{
    memory::{SharedMutPtr, TaskMemory},
    simd::MAX_LANES,
};
use crate::engine::{
    config::Precision,
    program::{Heads, PAGE_SIZE},
};

/// The KV cache of one layer: `[page, KV head, keys | values]`.
pub(super) struct KvCache {
    memory: TaskMemory,
    page_count: usize,
    heads: Heads,
    precision: Precision,
}

impl KvCache {
    pub fn new(page_count: usize, heads: Heads, precision: Precision) -> io::Result<Self> {
        let memory = TaskMemory::zeroed(page_count, heads.kv * head_bytes(heads.size, precision))?;
        Ok(Self { memory, page_count, heads, precision })
    }

    pub fn copy_page(&mut self, from: u32, to: u32) {
        let page_bytes = self.heads.kv * head_bytes(self.heads.size, self.precision);
        let source = from as usize * page_bytes;
        self.memory.bytes_mut().copy_within(source..source + page_bytes, to as usize * page_bytes);
    }

    pub fn view(&mut self) -> KvCacheView<'_> {
        KvCacheView {
            start: self.memory.share(),
            page_count: self.page_count,
            heads: self.heads,
            precision: self.precision,
        }
    }
}

/// Returns a head's size rounded up to whole panels, under any instruction set.
#[inline(always)]
pub(super) fn padded_head_size(head_size: usize) -> usize {
    head_size.next_multiple_of(2 * MAX_LANES)
}

/// Returns the size of one head's keys and values in one page.
#[inline(always)]
fn head_bytes(head_size: usize, precision: Precision) -> usize {
    PAGE_SIZE * (head_size + padded_head_size(head_size)) * precision.bytes()
}

/// Access to one layer's cache for the tasks of one op.
pub(super) struct KvCacheView<'a> {
    start: SharedMutPtr<'a, u8>,
    page_count: usize,
    pub heads: Heads,
    pub precision: Precision,
}

impl KvCacheView<'_> {
    /// Returns the keys of one head in one page. Their panels run across the page's tokens, and are as deep as the head.
    #[inline(always)]
    pub fn keys(&self, page: usize, head: usize) -> *mut u8 {
        assert!(page < self.page_count && head < self.heads.kv, "a page outside the cache");
        self.start.element((page * self.heads.kv + head) * head_bytes(self.heads.size, self.precision))
    }

    /// Returns the values of one head in one page. Their panels run across the head, and are as deep as the page.
    #[inline(always)]
    pub fn values(&self, page: usize, head: usize) -> *mut u8 {
        self.keys(page, head).wrapping_add(PAGE_SIZE * self.heads.size * self.precision.bytes())
    }

    /// Stores one token's key and value for one head. `key_and_value` holds one after the other.
    ///
    /// # Safety
    /// `T` is the float type of the cache's precision, `panel_width` is `2 * LANES` of an instruction set, and no other
    /// task uses this head of this slot.
    #[inline(always)]
    pub unsafe fn store<T: Copy>(&self, key_and_value: &[T], slot: usize, head: usize, panel_width: usize) {
        let size = self.heads.size;
        let page = slot / PAGE_SIZE;
        let token = slot % PAGE_SIZE;
        let key_panels = self.keys(page, head).cast::<T>();
        let value_panels = self.values(page, head).cast::<T>();
        // SAFETY: `keys` has checked the page and the head. The writes go to the token's own column of the key panels,
        // and to its own depth of the value panels.
        unsafe {
            let key_column = key_panels.add(token / panel_width * size * panel_width + token % panel_width);
            for (depth, key) in key_and_value[..size].iter().enumerate() {
                *key_column.add(depth * panel_width) = *key;
            }
            for (panel, values) in key_and_value[size..2 * size].chunks(panel_width).enumerate() {
                let destination = value_panels.add((panel * PAGE_SIZE + token) * panel_width);
                destination.copy_from_nonoverlapping(values.as_ptr(), values.len());
            }
        }
    }
}
