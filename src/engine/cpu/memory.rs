//! Page-aligned, zeroed memory that costs nothing until it is touched, and the views that kernels share.

use std::{io, ops::Range};

use memmap2::{MmapMut, MmapOptions};

use super::simd::WIDEST;

pub(super) fn zeroed(bytes: usize) -> io::Result<MmapMut> {
    MmapOptions::new().len(bytes).no_reserve_swap().map_anon()
}

/// A pointer that the tasks of one op share. Each task writes its own part, and the op outlives none of them.
#[derive(Clone, Copy)]
pub(super) struct Shared<T>(pub *mut T);

// SAFETY: whoever dereferences the pointer answers for the rule above.
unsafe impl<T> Sync for Shared<T> {}
unsafe impl<T> Send for Shared<T> {}

/// `[rows, width]` of `f32`, with room after each row for whole vectors to spill into.
pub(super) struct Activations {
    memory: MmapMut,
    pub width: usize,
    pub stride: usize,
}

impl Activations {
    pub fn new(rows: usize, width: usize) -> io::Result<Self> {
        // The odd vector keeps the rows of a tile out of each other's cache sets.
        let stride = width.next_multiple_of(2 * WIDEST) + WIDEST;
        Ok(Self { memory: zeroed(4 * rows * stride)?, width, stride })
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &bytemuck::cast_slice(&self.memory)[row * self.stride..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[row * self.stride..][..self.width]
    }

    /// A view of the first `rows` rows.
    pub fn view(&mut self, rows: usize) -> ActivationView {
        assert!(4 * rows * self.stride <= self.memory.len(), "a step has more rows than were allocated");
        ActivationView { start: Shared(self.memory.as_mut_ptr().cast()), width: self.width, stride: self.stride }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ActivationView {
    start: Shared<f32>,
    pub width: usize,
    pub stride: usize,
}

impl ActivationView {
    /// # Safety
    /// The view has this row, and no other task writes these columns of it.
    #[inline(always)]
    pub unsafe fn part<'a>(&self, row: usize, columns: &Range<usize>) -> &'a [f32] {
        unsafe { std::slice::from_raw_parts(self.row(row).add(columns.start), columns.len()) }
    }

    /// # Safety
    /// The view has this row, and nothing else reads or writes these columns of it.
    #[inline(always)]
    pub unsafe fn part_mut<'a>(&self, row: usize, columns: &Range<usize>) -> &'a mut [f32] {
        unsafe { std::slice::from_raw_parts_mut(self.row(row).add(columns.start), columns.len()) }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> *mut f32 {
        self.start.0.wrapping_add(row * self.stride)
    }
}
