//! The result of loading a program onto a device.

use super::{capacity::Capacity, program::Executor};

/// An executor that is ready to run steps.
pub(super) struct LoadedExecutor<E = Box<dyn Executor>> {
    pub executor: E,
    /// The part of the requested capacity that the device had room for.
    pub capacity: Capacity,
    /// The id of the tuning that chose the kernels. The CPU executor has none.
    pub tuning: Option<String>,
}

impl<E: Executor + 'static> LoadedExecutor<E> {
    /// Hides which kind of executor this is.
    pub fn boxed(self) -> LoadedExecutor {
        LoadedExecutor { executor: Box::new(self.executor), capacity: self.capacity, tuning: self.tuning }
    }
}
