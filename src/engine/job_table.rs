//! Keeps the job of every request in the scheduler, and hands each job its logits after a step.

use std::{collections::BTreeMap, time::Instant};

use super::{
    command::Submission,
    job::{Advance, Job, StepInfo, Stepping},
    loader::ModelFrontend,
    program::Logits,
    scheduler::{Admission, ScheduledBatch, Scheduler, SequenceId},
};
use crate::error::{Error, Result};

/// A request whose token must be drawn again, from all logits of one of the step's sampled rows.
pub(super) struct Redraw {
    id: SequenceId,
    pub row: usize,
}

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

    /// Tells the device what each request needs from its logits, so that few of them come back.
    pub fn add_selections(&self, batch: &mut ScheduledBatch) {
        for (span, scheduled) in batch.step.spans.iter_mut().zip(&batch.sequences) {
            if span.sampled > 0 {
                span.selection = self.jobs[&scheduled.id].selection(&self.frontend);
            }
        }
    }

    /// Completes a successful step: samples each request's next token, sends it, and continues or ends the request.
    ///
    /// The requests that it returns must be passed to `redraw` before the next step.
    pub fn postprocess(
        &mut self,
        scheduler: &mut Scheduler,
        batch: &ScheduledBatch,
        rows: &[Logits],
        started: Instant,
    ) -> Vec<Redraw> {
        scheduler.commit();
        let step = StepInfo { started, batch_size: batch.sequences.len() };
        let mut redraws = Vec::new();
        let mut first_row = 0;
        for scheduled in &batch.sequences {
            let end_row = first_row + scheduled.sampled_positions.len();
            let job = self.jobs.get_mut(&scheduled.id).expect("a scheduled request has its job");
            match job.advance(scheduled, &rows[first_row..end_row], &self.frontend, step) {
                Ok(Advance::NeedsWholeRow) => redraws.push(Redraw { id: scheduled.id, row: end_row - 1 }),
                outcome => self.deliver(scheduler, scheduled.id, outcome),
            }
            first_row = end_row;
        }
        redraws
    }

    /// Completes the step for the requests that needed whole `rows` of logits, which are in the same order.
    pub fn redraw(&mut self, scheduler: &mut Scheduler, redraws: &[Redraw], rows: &[&[f32]]) {
        for (redraw, row) in redraws.iter().zip(rows) {
            let job = self.jobs.get_mut(&redraw.id).expect("a scheduled request has its job");
            let outcome = job.redraw(row, &self.frontend);
            self.deliver(scheduler, redraw.id, outcome);
        }
    }

    /// Sends a request's token or its error, and continues or ends the request.
    fn deliver(&mut self, scheduler: &mut Scheduler, id: SequenceId, outcome: Result<Advance>) {
        let job = self.jobs.get_mut(&id).expect("a scheduled request has its job");
        match outcome {
            Ok(Advance::Prefilling | Advance::NeedsWholeRow) => {}
            Ok(Advance::Generated(token)) if token.finish.is_none() => {
                let token_id = token.id;
                job.send(Ok(token));
                match &mut job.stepping {
                    Stepping::Automatic => scheduler.append_token(id, token_id),
                    Stepping::Manual { pending_token } => *pending_token = Some(token_id),
                }
            }
            Ok(Advance::Generated(last_token)) => {
                job.send(Ok(last_token));
                self.remove(scheduler, id);
            }
            Err(error) => {
                job.send(Err(error));
                self.remove(scheduler, id);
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
