//! Holds what the worker reports to other threads.

use std::sync::{Arc, Mutex};

use super::{profile::KernelProfile, scheduler::Scheduler};
use crate::mutex::lock;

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
    /// The pages of the KV cache that requests can hold. A recurrent model has none.
    pub kv_pages: usize,
}

/// Lets another thread read an engine's counts, without keeping the engine loaded.
#[derive(Clone)]
pub(crate) struct StatsReader(pub(super) Arc<Mutex<SharedStatus>>);

impl StatsReader {
    pub fn read(&self) -> SchedulerStats {
        lock(&self.0).scheduler_stats
    }
}

impl SchedulerStats {
    /// Returns the share of the KV cache that requests hold.
    pub fn kv_cache_usage(&self) -> Option<f64> {
        (self.kv_pages > 0).then(|| self.held_pages as f64 / self.kv_pages as f64)
    }

    pub(super) fn update(&mut self, scheduler: &Scheduler) {
        let usage = scheduler.usage();
        self.running = scheduler.running_count();
        self.waiting = scheduler.waiting_count();
        self.held_pages = usage.held - usage.pinned;
        self.cached_pages = usage.cached;
        self.kv_pages = usage.kv_pages.saturating_sub(usage.pinned);
        self.peak_pages = self.peak_pages.max(usage.held + usage.cached);
    }
}
