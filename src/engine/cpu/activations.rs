//! The memory of an activation buffer, and the view through which a kernel's tasks share it.

use std::{io, ops::Range};

use super::{
    memory::{SharedMutPtr, TaskMemory},
    simd::MAX_LANES,
};
use crate::engine::weights::RUN_SIZE;

/// A `[rows, width]` buffer of `f32`. Each row is padded to whole panels, so kernels may load and store whole vectors.
pub(super) struct Activations {
    memory: TaskMemory,
    rows: usize,
    width: usize,
    /// The distance between two rows, in floats.
    stride: usize,
}

impl Activations {
    pub fn new(rows: usize, width: usize) -> io::Result<Self> {
        // The one extra vector keeps the rows of a tile out of each other's cache sets.
        let stride = width.next_multiple_of(2 * MAX_LANES) + MAX_LANES;
        let memory = TaskMemory::zeroed(rows, stride * size_of::<f32>())?;
        Ok(Self { memory, rows, width, stride })
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &bytemuck::cast_slice(self.memory.bytes())[row * self.stride..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(self.memory.bytes_mut())[row * self.stride..][..self.width]
    }

    /// Returns a view of the first `rows` rows.
    pub fn view(&mut self, rows: usize) -> ActivationView<'_> {
        assert!(rows <= self.rows, "a step has more rows than were allocated");
        ActivationView { start: self.memory.share(), width: self.width, stride: self.stride }
    }
}

/// Unchecked access to the rows that a buffer has in one step.
#[derive(Clone, Copy)]
pub(super) struct ActivationView<'a> {
    start: SharedMutPtr<'a, f32>,
    pub width: usize,
    /// The distance between two rows, in floats.
    pub stride: usize,
}

impl<'a> ActivationView<'a> {
    /// Returns a view without the first `rows` rows.
    pub fn skip_rows(self, rows: usize) -> Self {
        Self { start: self.start.skip(rows * self.stride), ..self }
    }

    /// Returns some columns of a row.
    ///
    /// # Safety
    /// The view has this row and these columns, and nothing writes them while the slice is in use.
    #[inline(always)]
    pub unsafe fn slice(&self, row: usize, columns: &Range<usize>) -> &'a [f32] {
        unsafe { std::slice::from_raw_parts(self.row_ptr(row).add(columns.start), columns.len()) }
    }

    /// Returns a row as whole runs. The row's own padding may hold anything, even NaN from another request, so a last
    /// run that is short is filled up with zeros.
    ///
    /// # Safety
    /// The conditions of `slice` hold for the whole row.
    #[inline(always)]
    pub unsafe fn runs(&self, row: usize) -> RowRuns<'a> {
        let (whole, rest) = unsafe { self.slice(row, &(0..self.width)) }.as_chunks();
        let mut last = [0.0; RUN_SIZE];
        last[..rest.len()].copy_from_slice(rest);
        RowRuns { whole, last, len: self.width.div_ceil(RUN_SIZE) }
    }

    /// Returns some columns of a row for writing.
    ///
    /// # Safety
    /// The view has this row and these columns, and nothing else reads or writes them while the slice is in use.
    #[inline(always)]
    pub unsafe fn slice_mut(&self, row: usize, columns: &Range<usize>) -> &'a mut [f32] {
        unsafe { std::slice::from_raw_parts_mut(self.row_ptr(row).add(columns.start), columns.len()) }
    }

    #[inline(always)]
    pub fn row_ptr(&self, row: usize) -> *mut f32 {
        self.start.element(row * self.stride)
    }
}

/// The values of one row, in the runs that quantized weights have.
pub(super) struct RowRuns<'a> {
    whole: &'a [[f32; RUN_SIZE]],
    last: [f32; RUN_SIZE],
    len: usize,
}

impl RowRuns<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> &[f32; RUN_SIZE] {
        self.whole.get(index).unwrap_or(&self.last)
    }
}
