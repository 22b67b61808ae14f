//! Runs a kernel's tasks on the thread pool, with the chosen instruction set.

use std::io;

use super::{
    pool::ThreadPool,
    simd::{Isa, SimdKernel},
};

/// The threads and the instruction set that kernels run on.
pub(super) struct KernelLauncher {
    pool: ThreadPool,
    isa: Isa,
}

impl KernelLauncher {
    pub fn new(threads: usize, isa: Isa) -> io::Result<Self> {
        Ok(Self { pool: ThreadPool::new(threads)?, isa })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Runs each of the kernel's tasks once, and returns when all have finished.
    ///
    /// # Safety
    /// The conditions that the kernel's type states hold, and nothing else uses its buffers meanwhile.
    pub unsafe fn launch(&mut self, kernel: &(impl SimdKernel + Sync)) {
        let isa = self.isa;
        // SAFETY: the caller guarantees the kernel's conditions, and the pool runs each task exactly once.
        self.pool.run_tasks(kernel.task_count(), &|task| unsafe { isa.run(kernel, task) });
    }
}
