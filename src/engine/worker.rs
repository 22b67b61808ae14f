//! The engine's one loop: take in requests, schedule, run, sample.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{Receiver, TryRecvError},
    },
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{
    job::{Job, Stepping},
    loader::ModelFrontend,
    profile::KernelProfile,
    program::{Executor, Program},
    scheduler::{Scheduler, SequenceId, SequenceRequest},
};
use crate::error::Result;

pub(super) enum WorkerCommand {
    Submit(Box<(SequenceId, Job, SequenceRequest)>),
    /// Admits them all at once or not at all, and says which. Each then waits for `Resume` after every token.
    Hold(Vec<(SequenceId, Job, SequenceRequest)>, oneshot::Sender<bool>),
    Resume(Vec<SequenceId>),
    Cancel(SequenceId),
    ClearCache,
    Stop,
}

/// What the worker shows of itself.
#[derive(Default)]
pub(super) struct SharedStatus {
    pub census: SchedulerStats,
    /// Whether the last step failed.
    pub has_failed: bool,
    /// Kept up to date while it is there.
    pub profile: Option<KernelProfile>,
}

/// What the engine holds. Pages are of the KV cache, or the slots of a recurrent model's states.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SchedulerStats {
    pub running: usize,
    pub waiting: usize,
    /// By requests.
    pub held_pages: usize,
    /// Only by the prefix cache.
    pub cached_pages: usize,
    /// The most that were ever held or cached at once.
    pub peak_pages: usize,
}

pub(super) fn read(board: &Mutex<SharedStatus>) -> MutexGuard<'_, SharedStatus> {
    board.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Worker {
    pub program: Arc<Program>,
    pub executor: Box<dyn Executor>,
    pub scheduler: Scheduler,
    pub front: ModelFrontend,
    pub board: Arc<Mutex<SharedStatus>>,
    pub jobs: BTreeMap<SequenceId, Job>,
}

impl Worker {
    /// Computes a text once, and gives the origin from which requests continue it.
    pub fn prefill(&mut self, tokens: &[u32]) -> Result<usize> {
        let wish = SequenceRequest {
            origin: 0,
            tokens: tokens.to_vec(),
            max_tokens: 1,
            sample_from: tokens.len(),
            candidates: None,
        };
        self.scheduler.add(0, wish);
        while let (step, turns) = self.scheduler.step()
            && !turns.is_empty()
        {
            self.executor.run(&step, None)?;
            self.scheduler.commit();
        }
        Ok(self.scheduler.pin().expect("the pool has room for every state"))
    }

    /// Returns when the engine is dropped.
    pub fn serve(mut self, inbox: &Receiver<WorkerCommand>) {
        let mut is_idle = false;
        loop {
            match if is_idle { inbox.recv().map_err(TryRecvError::from) } else { inbox.try_recv() } {
                Ok(WorkerCommand::Stop) | Err(TryRecvError::Disconnected) => return,
                Ok(command) => {
                    self.obey(command);
                    is_idle = false;
                }
                Err(TryRecvError::Empty) => is_idle = !self.step(),
            }
        }
    }

    fn obey(&mut self, command: WorkerCommand) {
        let Self { scheduler, jobs, .. } = self;
        match command {
            WorkerCommand::Submit(request) => {
                let (id, job, wish) = *request;
                jobs.insert(id, job);
                scheduler.add(id, wish);
            }
            WorkerCommand::Hold(requests, answer) => {
                let held = |(id, mut job, wish): (SequenceId, Job, SequenceRequest)| {
                    job.pace = Stepping::Held(None);
                    ((id, job), (id, wish))
                };
                let (new, wishes): (Vec<_>, Vec<_>) = requests.into_iter().map(held).unzip();
                let fits = scheduler.add_at_once(wishes);
                jobs.extend(new.into_iter().filter(|_| fits));
                let _ = answer.send(fits);
            }
            WorkerCommand::Resume(ids) => {
                for id in ids {
                    if let Some(Stepping::Held(token)) = jobs.get_mut(&id).map(|job| &mut job.pace) {
                        token.take().into_iter().for_each(|token| scheduler.append(id, token));
                    }
                }
            }
            WorkerCommand::Cancel(id) => {
                jobs.remove(&id);
                scheduler.remove(id);
            }
            WorkerCommand::ClearCache => scheduler.clear_cache(),
            WorkerCommand::Stop => {}
        }
    }

    /// False if there was nothing to do.
    fn step(&mut self) -> bool {
        let Self { executor, scheduler, jobs, .. } = self;
        let (started, (step, turns)) = (Instant::now(), scheduler.step());
        let mut times = {
            let (mut board, [running, waiting, held_pages, cached_pages]) = (read(&self.board), scheduler.census());
            let peak_pages = board.census.peak_pages.max(held_pages + cached_pages);
            let held_pages = held_pages - scheduler.pinned();
            board.census = SchedulerStats { running, waiting, held_pages, cached_pages, peak_pages };
            board.profile.as_ref().map(|_| vec![Duration::ZERO; self.program.ops.len() + 1])
        };
        if turns.is_empty() {
            return false;
        }
        let outcome = executor.run(&step, times.as_deref_mut());
        read(&self.board).has_failed = outcome.is_err();
        let rows = match outcome {
            Ok(rows) => rows,
            Err(error) => {
                for (id, job) in std::mem::take(jobs) {
                    job.send(Err(error.clone()));
                    scheduler.remove(id);
                }
                scheduler.clear_cache();
                return true;
            }
        };
        scheduler.commit();
        if let Some((profile, times)) = read(&self.board).profile.as_mut().zip(times) {
            profile.add(&self.program, self.front.settings.precision, &step, &times);
        }
        let mut rows = &rows[..];
        for turn in &turns {
            let own = rows.split_off(..turn.sampled.len()).expect("an executor gives every sampled row");
            let job = jobs.get_mut(&turn.id).expect("a scheduled request has its job");
            let Some(outcome) = job.advance(turn, own, &self.front, started, turns.len()).transpose() else { continue };
            let next = outcome.as_ref().ok().filter(|token| token.finish.is_none()).map(|token| token.id);
            job.send(outcome);
            match (next, &mut job.pace) {
                (Some(token), Stepping::Free) => scheduler.append(turn.id, token),
                (Some(token), Stepping::Held(waiting)) => *waiting = Some(token),
                (None, _) => {
                    jobs.remove(&turn.id);
                    scheduler.remove(turn.id);
                }
            }
        }
        true
    }
}
