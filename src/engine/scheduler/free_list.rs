//! Allocates the indices of pages or slots.

use std::ops::Range;

/// Hands out the indices of a range. Released indices go out first, so that untouched memory stays untouched.
pub(super) struct FreeList {
    released: Vec<u32>,
    never_used: Range<usize>,
}

impl FreeList {
    pub fn new(indices: Range<usize>) -> Self {
        Self { released: Vec::new(), never_used: indices }
    }

    pub fn available(&self) -> usize {
        self.released.len() + self.never_used.len()
    }

    pub fn allocate(&mut self) -> Option<u32> {
        self.released.pop().or_else(|| self.never_used.next().map(|index| index as u32))
    }

    pub fn release(&mut self, index: u32) {
        self.released.push(index);
    }
}
