//! Counts the pages and the slots that are in use.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) struct StoreUsage {
    pub pages: PoolUsage,
    pub slots: PoolUsage,
}

/// How much of one pool is in use. Every count is zero if the model has no such pool.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) struct PoolUsage {
    /// The number that running sequences hold.
    pub held: usize,
    /// The number that initial states hold.
    pub pinned: usize,
    /// The number that only the prefix cache holds.
    pub cached: usize,
    pub free: usize,
}

impl PoolUsage {
    pub fn used(&self) -> usize {
        self.held + self.pinned + self.cached
    }

    /// Returns the number that sequences can hold.
    pub fn unpinned(&self) -> usize {
        self.held + self.cached + self.free
    }
}
