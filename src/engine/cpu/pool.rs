//! A persistent thread pool for many very short parallel loops.
//!
//! A decode step is some 150 loops of a few microseconds each. A general pool's wake-ups cost more than that, so these
//! workers spin between loops, and sleep only when the engine is idle.
//!
//! Each thread has a queue of consecutive tasks on a cache line of its own, so there is no counter that all threads
//! write. A thread takes its own tasks from the front, and then those that others have left from the back.

use std::{
    hint,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::*},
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
struct PoolState {
    /// There is a queue for the caller, and then one for each worker.
    queues: Vec<TaskQueue>,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

/// The body of a parallel loop.
type PoolJob<'a> = &'a (dyn Fn(usize) + Sync);

/// One thread's share of a loop. Some CPUs fetch cache lines in pairs, so it is aligned to two.
#[derive(Default)]
#[repr(align(128))]
struct TaskQueue {
    /// The pointer is valid from before `unclaimed` is filled until `unfinished` is zero.
    job: AtomicPtr<PoolJob<'static>>,
    /// The tasks that no thread has started. The low half is the start of their range, and the high half its end.
    unclaimed: AtomicU64,
    /// The number of the queue's tasks that have not returned.
    unfinished: AtomicU32,
    /// Whether the queue's worker sleeps, or is about to.
    is_asleep: AtomicBool,
}

#[derive(Clone, Copy)]
enum QueueEnd {
    Front,
    Back,
}

impl TaskQueue {
    fn fill(&self, job: &PoolJob, tasks: Range<u32>) {
        self.job.store(ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.unfinished.store(tasks.end - tasks.start, Relaxed);
        self.unclaimed.store(pack_range(tasks), Release);
    }

    /// Takes a task out of the queue, if it has any left.
    fn claim(&self, end: QueueEnd) -> Option<u32> {
        let mut claimed = None;
        let take_one = |packed: u64| {
            let mut tasks = packed as u32..(packed >> u32::BITS) as u32;
            claimed = match end {
                QueueEnd::Front => tasks.next(),
                QueueEnd::Back => tasks.next_back(),
            };
            claimed.map(|_| pack_range(tasks))
        };
        self.unclaimed.fetch_update(Acquire, Relaxed, take_one).ok()?;
        claimed
    }
}

fn pack_range(tasks: Range<u32>) -> u64 {
    u64::from(tasks.start) | (u64::from(tasks.end) << u32::BITS)
}

impl ThreadPool {
    /// Starts `threads - 1` workers, as the calling thread runs tasks too.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let queues = (0..threads.max(1)).map(|_| TaskQueue::default()).collect();
        let state = PoolState { queues, has_panicked: AtomicBool::new(false), is_closed: AtomicBool::new(false) };
        let mut pool = Self { state: Arc::new(state), workers: Vec::new() };
        for own_queue in 1..threads {
            let state = pool.state.clone();
            let worker = thread::Builder::new().name("engine-cpu".into()).spawn(move || state.run_worker(own_queue))?;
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

        let state = &*self.state;
        let queues = &state.queues[..task_count.min(self.threads())];
        let boundary = |queue: usize| u32::try_from(task_count * queue / queues.len()).expect("a loop has few tasks");
        for (index, queue) in queues.iter().enumerate() {
            queue.fill(&run, boundary(index)..boundary(index + 1));
        }
        // A worker that falls asleep just now is woken for the next loop, and others take its tasks in this one.
        for (worker, queue) in self.workers.iter().zip(&queues[1..]) {
            if queue.is_asleep.load(Relaxed) {
                worker.thread().unpark();
            }
        }

        state.run_queue(&queues[0], QueueEnd::Front);
        state.take_tasks_of_others(0);
        let mut spinner = SpinWait::default();
        for queue in queues {
            while queue.unfinished.load(Acquire) > 0 {
                spinner.spin();
            }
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
    /// Claims and runs a queue's tasks until none is left, and returns how many this thread ran.
    fn run_queue(&self, queue: &TaskQueue, end: QueueEnd) -> u32 {
        let mut tasks_run = 0;
        while let Some(task) = queue.claim(end) {
            // SAFETY: this thread holds an unfinished task, so `run_tasks` has not returned and its job is alive.
            let job = unsafe { *queue.job.load(Relaxed) };
            if catch_unwind(AssertUnwindSafe(|| job(task as usize))).is_err() {
                self.has_panicked.store(true, Relaxed);
            }
            tasks_run += 1;
        }
        if tasks_run > 0 {
            queue.unfinished.fetch_sub(tasks_run, Release);
        }
        tasks_run
    }

    /// Empties the other threads' queues. Each thread starts at its neighbour, so that they do not all meet at one.
    fn take_tasks_of_others(&self, own_queue: usize) {
        for queue in self.queues[own_queue + 1..].iter().chain(&self.queues[..own_queue]) {
            self.run_queue(queue, QueueEnd::Back);
        }
    }

    /// Runs tasks as they come, until the pool is dropped.
    fn run_worker(&self, own_queue: usize) {
        let queue = &self.queues[own_queue];
        let mut spinner = SpinWait::default();
        let mut idle_since = None;
        while !self.is_closed.load(Relaxed) {
            if self.run_queue(queue, QueueEnd::Front) > 0 {
                self.take_tasks_of_others(own_queue);
                spinner = SpinWait::default();
                idle_since = None;
                continue;
            }
            spinner.spin();
            if spinner.has_just_yielded() && idle_since.get_or_insert_with(Instant::now).elapsed() > SPIN_DURATION {
                queue.is_asleep.store(true, Relaxed);
                thread::park();
                queue.is_asleep.store(false, Relaxed);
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
    use std::sync::{Barrier, atomic::AtomicUsize};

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

    #[test]
    fn other_threads_take_the_tasks_behind_one_that_is_slow() {
        let mut pool = ThreadPool::new(2).unwrap();
        // Tasks 2 and 3 are in the worker's queue, and neither returns until another thread has the other.
        let both_started = Barrier::new(2);
        let finished = AtomicUsize::new(0);
        let worker = pool.workers[0].thread().clone();
        pool.run_tasks(4, &|task| {
            if task >= 2 {
                worker.unpark();
                both_started.wait();
            }
            finished.fetch_add(1, Relaxed);
        });
        assert_eq!(finished.into_inner(), 4);
    }
}
