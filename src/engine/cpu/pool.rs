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

/// How long an idle worker spins before it sleeps. This is longer than the sampling between two steps.
const SPIN_DURATION: Duration = Duration::from_millis(1);
/// A waiting thread lets another thread have its core once in this many spins.
const SPINS_PER_YIELD: u32 = 512;

/// Worker threads that run one parallel loop at a time, together with the calling thread.
pub(super) struct ThreadPool {
    state: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
}

/// What the caller and the workers share.
#[derive(Default)]
struct PoolState {
    /// The current job. The pointer is valid from before `unclaimed` is raised until `unfinished` is zero.
    job: AtomicPtr<PoolJob<'static>>,
    /// The number of tasks that no thread has started.
    unclaimed: AtomicUsize,
    /// The number of tasks that have not returned.
    unfinished: AtomicUsize,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

/// One parallel loop.
struct PoolJob<'a> {
    task_count: usize,
    run: &'a (dyn Fn(usize) + Sync),
}

impl ThreadPool {
    /// Starts `threads - 1` workers, as the calling thread runs tasks too.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self { state: Arc::default(), workers: Vec::new() };
        for _ in 1..threads {
            let state = pool.state.clone();
            let worker = thread::Builder::new().name("engine-cpu".into()).spawn(move || state.run_worker())?;
            pool.workers.push(worker);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `run` once for each of `0..task_count`, and returns when all calls have.
    ///
    /// It waits for tasks and not for workers, so a worker that the system has descheduled delays nobody.
    pub fn run_tasks(&mut self, task_count: usize, run: &(dyn Fn(usize) + Sync)) {
        if task_count <= 1 || self.workers.is_empty() {
            (0..task_count).for_each(run);
            return;
        }

        let job = PoolJob { task_count, run };
        let state = &*self.state;
        state.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        state.unfinished.store(task_count, Relaxed);
        state.unclaimed.store(task_count, Release);
        for worker in self.workers.iter().take(task_count - 1) {
            worker.thread().unpark();
        }

        state.run_unclaimed_tasks();
        let mut spinner = SpinWait::default();
        while state.unfinished.load(Acquire) > 0 {
            spinner.spin();
        }
        assert!(!state.has_panicked.load(Relaxed), "a task of the CPU executor panicked");
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Relaxed);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl PoolState {
    /// Claims and runs tasks until none is left, and returns how many this thread ran.
    fn run_unclaimed_tasks(&self) -> usize {
        let mut tasks_run = 0;
        while let Ok(unclaimed) = self.unclaimed.fetch_update(Acquire, Relaxed, |count| count.checked_sub(1)) {
            // SAFETY: this thread holds an unfinished task, so `run_tasks` has not returned and its job is alive.
            let job = unsafe { &*self.job.load(Relaxed) };
            let task = job.task_count - unclaimed;
            if catch_unwind(AssertUnwindSafe(|| (job.run)(task))).is_err() {
                self.has_panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(1, Release);
            tasks_run += 1;
        }
        tasks_run
    }

    /// Runs tasks as they come, until the pool is dropped.
    fn run_worker(&self) {
        let mut spinner = SpinWait::default();
        let mut idle_since = None;
        while !self.is_closed.load(Relaxed) {
            if self.run_unclaimed_tasks() > 0 {
                spinner = SpinWait::default();
                idle_since = None;
                continue;
            }
            spinner.spin();
            if spinner.has_just_yielded() && idle_since.get_or_insert_with(Instant::now).elapsed() > SPIN_DURATION {
                thread::park();
                idle_since = None;
            }
        }
    }
}

/// A busy wait that now and then lets another thread have the core.
#[derive(Default)]
struct SpinWait {
    spins_since_yield: u32,
}

impl SpinWait {
    fn spin(&mut self) {
        self.spins_since_yield = (self.spins_since_yield + 1) % SPINS_PER_YIELD;
        if self.has_just_yielded() {
            thread::yield_now();
        } else {
            hint::spin_loop();
        }
    }

    fn has_just_yielded(&self) -> bool {
        self.spins_since_yield == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_exactly_once() {
        let mut pool = ThreadPool::new(4).unwrap();
        for task_count in (0..40).cycle().take(4_000) {
            let runs: Vec<_> = (0..task_count).map(|_| AtomicUsize::new(0)).collect();
            pool.run_tasks(task_count, &|task| {
                runs[task].fetch_add(1, Relaxed);
            });
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }
}
