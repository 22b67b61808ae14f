//! Lists the configurations of the two executors that the kernel tests run on.

use std::sync::Arc;

use crate::{
    engine::{
        capacity::Capacity,
        config::Precision,
        cpu::{CpuExecutor, Isa},
        gpu::{GpuExecutor, Tuning},
        program::{Executor, PAGE_SIZE, Program, Step},
        tests::support::adapter,
    },
    error::Result,
};

const CPU_THREADS: usize = 3;
/// The smallest number of pages in a pool, and the number of state slots.
pub const MIN_PAGES: usize = 8;

/// An executor with one choice of kernels.
#[derive(Clone, Copy)]
pub enum TestBackend {
    Cpu(Isa),
    Gpu { name: &'static str, tuning: Tuning },
}

impl TestBackend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu(isa) => isa.name(),
            Self::Gpu { name, .. } => name,
        }
    }

    pub fn load(self, program: &Arc<Program>, capacity: Capacity) -> Result<Box<dyn Executor>> {
        match self {
            Self::Cpu(isa) => Ok(Box::new(CpuExecutor::new(program, capacity, CPU_THREADS, isa)?)),
            Self::Gpu { tuning, .. } => {
                let loaded = GpuExecutor::new(&adapter(), tuning, program, capacity)?;
                Ok(Box::new(loaded.executor))
            }
        }
    }
}

/// Returns the CPU executor with each instruction set that this CPU has.
pub fn cpu_backends() -> Vec<TestBackend> {
    Isa::available().into_iter().map(TestBackend::Cpu).collect()
}

/// Returns the wgpu executor with both tunings, on whichever adapter there is.
pub fn gpu_backends() -> Vec<TestBackend> {
    assert!(adapter().has_subgroups(), "the adapter has no subgroup operations to test");
    vec![
        TestBackend::Gpu { name: "hardware tuning", tuning: Tuning::HARDWARE },
        TestBackend::Gpu { name: "software tuning", tuning: Tuning::SOFTWARE },
    ]
}

/// Returns `gpu_backends` and the hardware tuning without subgroups, for the kernels that sum across threads.
pub fn gpu_backends_for_reductions() -> Vec<TestBackend> {
    let tuning = Tuning { use_subgroups: false, ..Tuning::HARDWARE };
    let mut backends = gpu_backends();
    backends.push(TestBackend::Gpu { name: "hardware tuning without subgroups", tuning });
    backends
}

/// Returns a capacity that is just large enough for each of the steps.
pub fn capacity_for(steps: &[Step], precision: Precision) -> Capacity {
    let mut max_step_tokens = 1;
    let mut max_batch = 1;
    let mut pages = 1;
    for step in steps {
        max_step_tokens = max_step_tokens.max(step.tokens.len());
        max_batch = max_batch.max(step.spans.len());
        for &page in step.spans.iter().flat_map(|span| &span.pages) {
            pages = pages.max(page as usize + 1);
        }
    }
    let max_context = pages * PAGE_SIZE;
    Capacity {
        max_step_tokens,
        max_batch,
        max_context,
        pages: pages.max(MIN_PAGES),
        pinned_pages: 0,
        slots: MIN_PAGES,
        pinned_slots: 0,
        is_cache_size_fixed: true,
        precision,
    }
}
