//! Keeps the job of every request in the scheduler, and hands each job its logits after a step.

use std::{collections::BTreeMap, time::Instant};

use super::{
    command::Submission,
    job::{Job, StepInfo, Stepping},
    loader::ModelFrontend,
    program::Logits,
    scheduler::{Admission, ScheduledBatch, Scheduler, SequenceId},
};
use crate::error::Error;

/// The jobs in flight. Each method changes the scheduler too, so that both always hold the same requests.
pub(super) struct JobTable {
    frontend: ModelFrontend,
    jobs: BTreeMap<SequenceId, Job>,
}

impl JobTable {
    pub fn new(frontend: ModelFrontend) -> Self {
        Self { frontend, jobs: BTreeMap::new() }
    }

    pub fn add(&mut self, scheduler: &mut Scheduler, submission: Submission) {
        self.jobs.insert(submission.sequence.id, submission.job);
        scheduler.add(submission.sequence);
    }

    /// Admits all of the requests now or none of them. Their caller then decides when each takes its next step.
    pub fn add_stepped(&mut self, scheduler: &mut Scheduler, submissions: Vec<Submission>) -> Admission {
        let mut jobs = Vec::new();
        let mut sequences = Vec::new();
        for Submission { mut job, sequence } in submissions {
            job.stepping = Stepping::Manual { pending_token: None };
            jobs.push((sequence.id, job));
            sequences.push(sequence);
        }
        let admission = scheduler.admit_all(sequences);
        if admission == Admission::Admitted {
            self.jobs.extend(jobs);
        }
        admission
    }

    /// Lets a paused request take its next step.
    pub fn resume(&mut self, scheduler: &mut Scheduler, id: SequenceId) {
        if let Some(job) = self.jobs.get_mut(&id)
            && let Stepping::Manual { pending_token } = &mut job.stepping
            && let Some(token) = pending_token.take()
        {
            scheduler.append_token(id, token);
        }
    }

    pub fn remove(&mut self, scheduler: &mut Scheduler, id: SequenceId) {
        self.jobs.remove(&id);
        scheduler.remove(id);
    }

    /// Completes a successful step: samples each request's next token, sends it, and continues or ends the request.
    pub fn postprocess(
        &mut self,
        scheduler: &mut Scheduler,
        batch: &ScheduledBatch,
        mut rows: &[Logits],
        started: Instant,
    ) {
        scheduler.commit();
        let step = StepInfo { started, batch_size: batch.sequences.len() };
        for scheduled in &batch.sequences {
            let row_count = scheduled.sampled_positions.len();
            let own_rows = rows.split_off(..row_count).expect("an executor gives every sampled row");
            let job = self.jobs.get_mut(&scheduled.id).expect("a scheduled request has its job");
            match job.advance(scheduled, own_rows, &self.frontend, step) {
                // The request is still in its prefill.
                Ok(None) => {}
                Ok(Some(token)) if token.finish.is_none() => {
                    let token_id = token.id;
                    job.send(Ok(token));
                    match &mut job.stepping {
                        Stepping::Automatic => scheduler.append_token(scheduled.id, token_id),
                        Stepping::Manual { pending_token } => *pending_token = Some(token_id),
                    }
                }
                Ok(Some(last_token)) => {
                    job.send(Ok(last_token));
                    self.remove(scheduler, scheduled.id);
                }
                Err(error) => {
                    job.send(Err(error));
                    self.remove(scheduler, scheduled.id);
                }
            }
        }
    }

    /// Ends every request with the error of a failed step, and clears the prefix cache.
    pub fn fail_all(&mut self, scheduler: &mut Scheduler, error: &Error) {
        for (id, job) in std::mem::take(&mut self.jobs) {
            job.send(Err(error.clone()));
            scheduler.remove(id);
        }
        scheduler.clear_cache();
    }
}
