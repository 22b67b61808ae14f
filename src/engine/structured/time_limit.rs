//! Compiles schemas on a few threads of their own, and gives up on one that takes too long.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use crate::{
    error::{Error, Result},
    mutex::lock,
};

const MAX_THREADS: usize = 4;
/// llguidance recurses once for each link in a chain of references. Only the part of a stack that is used takes memory.
const STACK_BYTES: usize = 128 << 20;

/// The threads that are at work. One that has run out of time cannot be stopped, and keeps its place until it ends.
#[derive(Default)]
pub(super) struct CompileThreads {
    busy: Mutex<usize>,
    has_room: Condvar,
}

/// Counts one thread as busy until it is dropped.
struct ThreadPlace(Arc<CompileThreads>);

impl CompileThreads {
    /// Waits up to `limit` for a thread, and as long again for the work.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        limit: Duration,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.wait_for_place(limit)?;
        let (sender, outcome) = mpsc::channel();
        let run_work = move || {
            let _ = sender.send(work());
            drop(place);
        };
        thread::Builder::new()
            .name("schema".into())
            .stack_size(STACK_BYTES)
            .spawn(run_work)
            .map_err(|error| Error::unavailable(format!("cannot start a thread to compile the schema: {error}")))?;
        outcome.recv_timeout(limit).map_err(|_| {
            Error::input(format!("the schema was not compiled within {}", humantime::format_duration(limit)))
                .fix("simplify it")
        })?
    }

    fn wait_for_place(self: &Arc<Self>, limit: Duration) -> Result<ThreadPlace> {
        let waited = self.has_room.wait_timeout_while(lock(&self.busy), limit, |busy| *busy == MAX_THREADS);
        let (mut busy, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            return Err(Error::unavailable("too many schemas are being compiled").fix("try again soon"));
        }
        *busy += 1;
        Ok(ThreadPlace(self.clone()))
    }
}

impl Drop for ThreadPlace {
    fn drop(&mut self) {
        *lock(&self.0.busy) -= 1;
        self.0.has_room.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_ran_out_of_time_keeps_its_thread_until_it_ends() {
        let threads = Arc::<CompileThreads>::default();
        let mut releases = Vec::new();
        for _ in 0..MAX_THREADS {
            let (release, released) = mpsc::channel::<()>();
            releases.push(release);
            let error = threads.run(Duration::ZERO, move || Ok(released.recv())).unwrap_err();
            assert!(error.to_string().contains("not compiled within"), "{error}");
        }
        assert!(threads.run(Duration::ZERO, || Ok(())).unwrap_err().to_string().contains("too many"));
        drop(releases);
        assert_eq!(threads.run(Duration::from_secs(600), || Ok(7)).unwrap(), 7);
    }
}
