//! Allocates zeroed, page-aligned memory that costs nothing until it is touched, and lets tasks share pointers into it.

use std::{io, marker::PhantomData};

use memmap2::{MmapMut, MmapOptions, MmapRaw};

/// Maps `count * item_bytes` zeroed bytes. A size that overflows is an error, like any other that is too large.
pub(super) fn map_zeroed(count: usize, item_bytes: usize) -> io::Result<MmapMut> {
    MmapOptions::new().len(count.saturating_mul(item_bytes)).no_reserve_swap().map_anon()
}

/// Memory that tasks write in parallel.
///
/// An `MmapMut` dereferences to a slice of the whole mapping even to give its length or address, and that slice would
/// alias the tasks' `&mut` slices. An `MmapRaw` never makes a reference.
pub(super) struct TaskMemory(MmapRaw);

impl TaskMemory {
    pub fn zeroed(count: usize, item_bytes: usize) -> io::Result<Self> {
        Ok(Self(map_zeroed(count, item_bytes)?.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is initialized. Writers need `&mut self`, or a `SharedMutPtr` that borrows it mutably.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.0.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is initialized, and `&mut self` excludes every other access.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) }
    }

    /// Lends the memory to tasks. The borrow keeps `bytes` and `bytes_mut` from being called while they have it.
    pub fn share<T>(&mut self) -> SharedMutPtr<'_, T> {
        SharedMutPtr { start: self.0.as_mut_ptr().cast(), memory: PhantomData }
    }
}

/// A pointer into a `TaskMemory`, which the tasks of one op share.
///
/// Whoever dereferences it must stay within the memory, and must not touch a part that another task writes.
#[derive(Clone, Copy)]
pub(super) struct SharedMutPtr<'a, T> {
    start: *mut T,
    memory: PhantomData<&'a mut TaskMemory>,
}

// SAFETY: every thread that has a copy may write `T`s, which needs `T: Send`, and may read `T`s that other threads read
// too, which needs `T: Sync`. The unsafe code that dereferences the pointer rules out data races.
unsafe impl<T: Send + Sync> Send for SharedMutPtr<'_, T> {}
// SAFETY: a shared reference lets another thread make a copy, so the same bounds apply as for `Send`.
unsafe impl<T: Send + Sync> Sync for SharedMutPtr<'_, T> {}

impl<T> SharedMutPtr<'_, T> {
    /// Returns a pointer that starts `count` elements later.
    pub fn skip(self, count: usize) -> Self {
        Self { start: self.element(count), ..self }
    }

    /// Returns the address of the element at `index`.
    #[inline(always)]
    pub fn element(&self, index: usize) -> *mut T {
        self.start.wrapping_add(index)
    }
}
