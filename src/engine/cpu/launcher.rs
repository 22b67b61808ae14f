//! Runs a kernel's tasks on the thread pool, with the chosen instruction set.

use std::{io, mem};

use super::{
    pool::ThreadPool,
    simd::{InputWidth, IntegerKernel, Isa, SimdKernel},
};

/// The threads and the instruction set that kernels run on.
pub(super) struct KernelLauncher {
    pool: ThreadPool,
    isa: Isa,
    /// The number of tasks in the largest parallel loop since `take_task_count`.
    task_count: usize,
}

impl KernelLauncher {
    pub fn new(threads: usize, isa: Isa) -> io::Result<Self> {
        Ok(Self { pool: ThreadPool::new(threads)?, isa, task_count: 0 })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Returns the number of tasks in the largest parallel loop since the last call.
    pub fn take_task_count(&mut self) -> usize {
        mem::take(&mut self.task_count)
    }

    /// Calls `run` once for each of `0..task_count`, and returns when all calls have.
    pub fn run_tasks(&mut self, task_count: usize, run: &(dyn Fn(usize) + Sync)) {
        self.task_count = self.task_count.max(task_count);
        self.pool.run_tasks(task_count, run);
    }

    /// Runs each of the kernel's tasks once, and returns when all have finished.
    ///
    /// # Safety
    /// The conditions that the kernel's type states hold, and nothing else uses its buffers meanwhile.
    pub unsafe fn launch(&mut self, kernel: &(impl SimdKernel + Sync)) {
        let isa = self.isa;
        // SAFETY: the caller guarantees the kernel's conditions, and the pool runs each task exactly once.
        self.run_tasks(kernel.task_count(), &|task| unsafe { isa.run(kernel, task) });
    }

    /// Does what `launch` does, for an instruction set that has integer kernels.
    ///
    /// # Safety
    /// The conditions of `launch` hold.
    pub unsafe fn launch_integer(&mut self, kernel: &(impl IntegerKernel + Sync), width: InputWidth) {
        let isa = self.isa;
        // SAFETY: the reasons are those of `launch`.
        self.run_tasks(kernel.task_count(), &|task| unsafe { isa.run_integer(kernel, width, task) });
    }
}
