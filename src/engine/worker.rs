//! The engine's one loop: take in requests, schedule, run, sample.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        mpsc::{Receiver, TryRecvError},
    },
};

use super::{
    generation::{Job, Request},
    program::Executor,
    scheduler::{Id, Scheduler},
};
use crate::text::Tokenizer;

pub(super) struct Worker {
    pub executor: Box<dyn Executor>,
    pub scheduler: Scheduler,
    pub tokenizer: Arc<Tokenizer>,
    pub end_tokens: Vec<u32>,
    pub vocabulary: usize,
}

impl Worker {
    /// Returns when the engine is dropped.
    pub fn serve(mut self, inbox: &Receiver<(Request, Job)>) {
        let mut jobs: BTreeMap<Id, Job> = BTreeMap::new();
        let mut next_id = 0;
        loop {
            let received = if jobs.is_empty() { inbox.recv().map_err(TryRecvError::from) } else { inbox.try_recv() };
            match received {
                Ok((request, job)) => {
                    self.scheduler.add(next_id, request.prompt, request.max_tokens);
                    jobs.insert(next_id, job);
                    next_id += 1;
                }
                Err(TryRecvError::Empty) => self.step(&mut jobs),
                Err(TryRecvError::Disconnected) => return,
            }
        }
    }

    fn step(&mut self, jobs: &mut BTreeMap<Id, Job>) {
        for (id, _) in jobs.extract_if(.., |_, job| job.cancelled()) {
            self.scheduler.remove(id);
        }
        if jobs.is_empty() {
            return;
        }
        let (step, sampled) = self.scheduler.step();
        match self.executor.run(&step) {
            Ok(logits) => {
                for (id, row) in sampled.into_iter().zip(logits.chunks(self.vocabulary)) {
                    match jobs.get_mut(&id).and_then(|job| job.advance(row, &self.tokenizer, &self.end_tokens)) {
                        Some(token) => self.scheduler.append(id, token),
                        None => {
                            jobs.remove(&id);
                            self.scheduler.remove(id);
                        }
                    }
                }
            }
            Err(error) => {
                for (id, job) in std::mem::take(jobs) {
                    job.fail(error.clone());
                    self.scheduler.remove(id);
                }
            }
        }
    }
}
