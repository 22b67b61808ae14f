//! A persistent thread pool for many very short parallel loops.
//!
//! A decode step is some 150 loops of a few microseconds each. A work-stealing pool's wake-ups cost
//! more than that, so these workers spin between loops, and sleep only when the engine is idle.

use std::{
    hint,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Longer than the sampling between two steps.
const SPIN: Duration = Duration::from_millis(1);

pub(super) struct ThreadPool {
    shared: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct PoolState {
    /// Valid from before `unclaimed` is raised until `unfinished` is zero.
    job: AtomicPtr<PoolJob<'static>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

struct PoolJob<'a> {
    tasks: usize,
    run: &'a (dyn Fn(usize) + Sync),
}

impl ThreadPool {
    /// `threads` counts the caller, which works too.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self { shared: Arc::default(), workers: Vec::new() };
        for _ in 1..threads {
            let shared = pool.shared.clone();
            pool.workers.push(thread::Builder::new().name("engine-cpu".into()).spawn(move || shared.serve())?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `run` once for each of `0..tasks`, and returns when all have.
    ///
    /// It waits for tasks and not for workers, so a worker that the system has put aside delays nobody.
    pub fn each(&mut self, tasks: usize, run: &(dyn Fn(usize) + Sync)) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(run);
        }
        let (job, shared) = (PoolJob { tasks, run }, &*self.shared);
        shared.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        shared.unclaimed.store(tasks, Release);
        self.workers.iter().take(tasks - 1).for_each(|worker| worker.thread().unpark());
        shared.work();
        let mut spins = 0;
        while shared.unfinished.load(Acquire) > 0 {
            pause(&mut spins);
        }
        assert!(!shared.panicked.load(Relaxed), "a task of the CPU executor panicked");
    }
}

impl PoolState {
    /// Runs tasks until none is unclaimed, and says whether there were any.
    fn work(&self) -> bool {
        let mut worked = false;
        while let Ok(left) = self.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)) {
            // SAFETY: this thread holds an unfinished task, so `each` has not returned and its job is alive.
            let job = unsafe { &*self.job.load(Relaxed) };
            if catch_unwind(AssertUnwindSafe(|| (job.run)(job.tasks - left))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(1, Release);
            worked = true;
        }
        worked
    }

    fn serve(&self) {
        let (mut spins, mut idle_since) = (0, None);
        while !self.closed.load(Relaxed) {
            if self.work() {
                (spins, idle_since) = (0, None);
            } else if pause(&mut spins) && idle_since.get_or_insert_with(Instant::now).elapsed() > SPIN {
                thread::park();
                idle_since = None;
            }
        }
    }
}

/// Spins, and now and then lets another thread have the core. Says whether it did.
fn pause(spins: &mut u32) -> bool {
    *spins = (*spins + 1) % 512;
    if *spins == 0 {
        thread::yield_now()
    } else {
        hint::spin_loop()
    }
    *spins == 0
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Relaxed);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_exactly_once() {
        let mut pool = ThreadPool::new(4).unwrap();
        for tasks in (0..40).cycle().take(4_000) {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            pool.each(tasks, &|task| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }
}
