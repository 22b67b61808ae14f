//! Runs the engine's loop, which takes in commands and then schedules, runs and postprocesses a step.

use std::{
    sync::{
        Arc, Mutex,
        mpsc::{Receiver, TryRecvError},
    },
    time::Instant,
};

use super::{
    capacity::UnitBytes,
    command::WorkerCommand,
    job_table::JobTable,
    model_runner::ModelRunner,
    scheduler::{EMPTY_STATE, InitialStateId, ScheduledBatch, Scheduler, SequenceRequest},
    status::SharedStatus,
};
use crate::{error::Result, mutex::lock};

pub(super) struct Worker {
    pub runner: ModelRunner,
    pub scheduler: Scheduler,
    pub unit_bytes: UnitBytes,
    pub status: Arc<Mutex<SharedStatus>>,
    pub jobs: JobTable,
}

#[derive(Clone, Copy)]
enum WorkerActivity {
    /// There may be work for another step.
    Busy,
    /// No request can continue before the next command.
    Idle,
}

impl Worker {
    /// Runs until the engine is dropped. Every pending command is handled before the next step.
    pub fn run(mut self, commands: &Receiver<WorkerCommand>) {
        let mut activity = WorkerActivity::Busy;
        loop {
            let received = match activity {
                WorkerActivity::Busy => commands.try_recv(),
                WorkerActivity::Idle => commands.recv().map_err(TryRecvError::from),
            };
            match received {
                Ok(WorkerCommand::Stop) | Err(TryRecvError::Disconnected) => return,
                Ok(command) => {
                    self.handle(command);
                    activity = WorkerActivity::Busy;
                }
                Err(TryRecvError::Empty) => activity = self.step(),
            }
        }
    }

    /// Schedules a batch, runs the model on it, and postprocesses the logits.
    fn step(&mut self) -> WorkerActivity {
        let started = Instant::now();
        let mut batch = self.scheduler.schedule();
        lock(&self.status).scheduler_stats.update(&self.scheduler, self.unit_bytes);
        if batch.is_empty() {
            return WorkerActivity::Idle;
        }
        if self.runner.executor.selects_logits() {
            self.jobs.add_selections(&mut batch);
        }
        if let Err(error) = self.run_batch(&batch, started) {
            lock(&self.status).last_step_failed = true;
            self.jobs.fail_all(&mut self.scheduler, &error);
        }
        WorkerActivity::Busy
    }

    fn run_batch(&mut self, batch: &ScheduledBatch, started: Instant) -> Result<()> {
        let logits = self.runner.run(&batch.step, &self.status)?;
        let redraws = self.jobs.postprocess(&mut self.scheduler, batch, &logits, started);
        if !redraws.is_empty() {
            let rows: Vec<usize> = redraws.iter().map(|redraw| redraw.row).collect();
            let whole_rows = self.runner.executor.read_whole_rows(&rows)?;
            self.jobs.redraw(&mut self.scheduler, &redraws, &whole_rows);
        }
        Ok(())
    }

    fn handle(&mut self, command: WorkerCommand) {
        match command {
            WorkerCommand::Submit(submission) => self.jobs.add(&mut self.scheduler, *submission),
            WorkerCommand::SubmitStepped { submissions, reply } => {
                let admission = self.jobs.add_stepped(&mut self.scheduler, submissions);
                let _ = reply.send(admission);
            }
            WorkerCommand::Resume(ids) => {
                for id in ids {
                    self.jobs.resume(&mut self.scheduler, id);
                }
            }
            WorkerCommand::Cancel(id) => self.jobs.remove(&mut self.scheduler, id),
            WorkerCommand::ClearCache => self.scheduler.clear_cache(),
            // The loop in `run` returns on this command.
            WorkerCommand::Stop => {}
        }
    }

    /// Computes the state after some tokens, and keeps it as an initial state. Call this before any request is added.
    pub fn prefill_initial_state(&mut self, tokens: &[u32]) -> Result<InitialStateId> {
        self.scheduler.add(SequenceRequest {
            id: 0,
            initial_state: EMPTY_STATE,
            tokens: tokens.to_vec(),
            max_tokens: 1,
            sample_from: tokens.len(),
        });
        loop {
            let batch = self.scheduler.schedule();
            if batch.is_empty() {
                break;
            }
            self.runner.executor.run(&batch.step, None)?;
            self.scheduler.commit();
        }
        Ok(self.scheduler.pin_as_initial_state().expect("the pool has room for every state"))
    }
}
