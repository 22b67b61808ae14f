//! The memory of a recurrent model's state, and the view through which a kernel's tasks share it.

use std::{io, ops::Range};

use crate::engine::{
    cpu::memory::{SharedMutPtr, TaskMemory},
    program::StateSlots,
};

/// One tensor of the state, for every slot: `[slots, length]`.
pub(in crate::engine::cpu) struct RecurrentState {
    memory: TaskMemory,
    slot_count: usize,
    length: usize,
}

impl RecurrentState {
    pub fn new(slot_count: usize, length: usize) -> io::Result<Self> {
        let memory = TaskMemory::zeroed(slot_count, length.saturating_mul(size_of::<f32>()))?;
        Ok(Self { memory, slot_count, length })
    }

    pub fn write(&mut self, slot: usize, values: &[f32]) {
        let all_slots: &mut [f32] = bytemuck::cast_slice_mut(self.memory.bytes_mut());
        all_slots[slot * self.length..][..self.length].copy_from_slice(values);
    }

    pub fn view(&mut self) -> RecurrentStateView<'_> {
        RecurrentStateView { start: self.memory.share(), slot_count: self.slot_count, length: self.length }
    }
}

/// Access to one state tensor for the tasks of one op. It checks bounds, but not that the tasks keep apart.
pub(in crate::engine::cpu) struct RecurrentStateView<'a> {
    start: SharedMutPtr<'a, f32>,
    slot_count: usize,
    length: usize,
}

impl<'a> RecurrentStateView<'a> {
    /// Returns the address of a range of one slot.
    #[inline(always)]
    pub(super) fn range_ptr(&self, slot: u32, range: &Range<usize>) -> *mut f32 {
        assert!((slot as usize) < self.slot_count && range.end <= self.length, "a slot outside the pool");
        self.start.element(slot as usize * self.length + range.start)
    }

    /// Copies a range of a span's state from its `from` slot to its `to` slot, and returns the copy for updating.
    ///
    /// # Safety
    /// Nothing else uses this range of `to` while the slice is in use, and no other task writes this range of `from`.
    #[inline(always)]
    pub(super) unsafe fn begin_update(&self, slots: &StateSlots, range: &Range<usize>) -> &'a mut [f32] {
        let destination = self.range_ptr(slots.to, range);
        unsafe {
            if slots.from != slots.to {
                destination.copy_from_nonoverlapping(self.range_ptr(slots.from, range), range.len());
            }
            std::slice::from_raw_parts_mut(destination, range.len())
        }
    }

    /// Writes `values` to a range of one slot.
    ///
    /// # Safety
    /// `values` is as long as the range, and nothing else uses this range of the slot.
    #[inline(always)]
    pub(super) unsafe fn save(&self, slot: u32, range: &Range<usize>, values: &[f32]) {
        unsafe { self.range_ptr(slot, range).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }
}
