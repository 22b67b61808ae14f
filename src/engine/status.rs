//! Holds what the worker reports to other threads.

use super::{profile::KernelProfile, scheduler::Scheduler};

/// The state that the worker writes and the engine's handle reads.
#[derive(Default)]
pub(super) struct SharedStatus {
    pub scheduler_stats: SchedulerStats,
    pub last_step_failed: bool,
    /// The worker times its kernels for as long as this is `Some`.
    pub profile: Option<KernelProfile>,
}

/// Counts of the engine's requests and pages. A page is one of the KV cache, or a recurrent model's state slot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SchedulerStats {
    pub running: usize,
    pub waiting: usize,
    /// The pages that requests hold.
    pub held_pages: usize,
    /// The pages that only the prefix cache holds.
    pub cached_pages: usize,
    /// The most pages that were ever in use at once, including cached pages and those of initial states.
    pub peak_pages: usize,
}

impl SchedulerStats {
    pub(super) fn update(&mut self, scheduler: &Scheduler) {
        let usage = scheduler.usage();
        self.running = scheduler.running_count();
        self.waiting = scheduler.waiting_count();
        self.held_pages = usage.held - usage.pinned;
        self.cached_pages = usage.cached;
        self.peak_pages = self.peak_pages.max(usage.held + usage.cached);
    }
}
