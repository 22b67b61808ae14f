//! Holds what the worker reports to other threads.

use std::sync::{Arc, Mutex};

use super::{
    capacity::UnitBytes,
    profile::KernelProfile,
    scheduler::{Scheduler, StoreUsage},
};
use crate::mutex::lock;

/// The state that the worker writes and the engine's handle reads.
#[derive(Default)]
pub(super) struct SharedStatus {
    pub scheduler_stats: SchedulerStats,
    pub last_step_failed: bool,
    /// The worker times its kernels for as long as this is `Some`.
    pub profile: Option<KernelProfile>,
}

/// Counts of the engine's requests, KV pages and state slots.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SchedulerStats {
    pub running: usize,
    pub waiting: usize,
    /// The pages and slots that requests hold.
    pub held_pages_and_slots: usize,
    /// The pages and slots that only the prefix cache holds.
    pub cached_pages_and_slots: usize,
    /// The most memory that was ever in use at once, including that of the prefix cache and of initial states.
    pub peak_bytes: u64,
    held_pages: usize,
    /// The pages that requests can hold. RWKV has none.
    kv_pages: usize,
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

    pub(super) fn update(&mut self, scheduler: &Scheduler, unit_bytes: UnitBytes) {
        let StoreUsage { pages, slots } = scheduler.usage();
        self.running = scheduler.running_count();
        self.waiting = scheduler.waiting_count();
        self.held_pages_and_slots = pages.held + slots.held;
        self.cached_pages_and_slots = pages.cached + slots.cached;
        self.held_pages = pages.held;
        self.kv_pages = pages.unpinned();

        let used_bytes = pages.used() as u64 * unit_bytes.page + slots.used() as u64 * unit_bytes.slot;
        self.peak_bytes = self.peak_bytes.max(used_bytes);
    }
}
