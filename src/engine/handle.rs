//! Defines [`Engine`], the handle through which callers reach the worker thread.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread::JoinHandle,
};

use tokio::sync::{mpsc::unbounded_channel, oneshot};

use super::{
    command::{Submission, WorkerCommand},
    facts::EngineFacts,
    generation::Generation,
    grammar::{GRAMMAR_FILE, Grammar},
    job::{Job, ResolvedState},
    loader::ModelFrontend,
    profile::{KernelProfile, KernelTime},
    request::Request,
    scheduler::{Admission, EMPTY_STATE, InitialStateId},
    status::{SchedulerStats, SharedStatus, StatsReader},
};
use crate::{
    error::{Error, Result},
    mutex::lock,
    request::Message,
    text::TemplateDate,
};

/// A loaded model, and the thread that batches requests to it.
pub struct Engine {
    pub(super) commands: mpsc::Sender<WorkerCommand>,
    /// The worker's thread, which only `drop` takes.
    pub(super) thread: Option<JoinHandle<()>>,
    pub(super) next_id: AtomicU64,
    pub(super) status: Arc<Mutex<SharedStatus>>,
    /// The model's frontend. Its settings include the values that the model and the device decided.
    pub(crate) frontend: ModelFrontend,
    /// The scheduler's id for each state in the settings, in the same order.
    pub(super) initial_states: Vec<InitialStateId>,
    pub(super) device: String,
    pub(super) facts: EngineFacts,
}

impl Engine {
    /// Describes the device that the model runs on.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Returns how many bytes the model's weights take on the device.
    pub fn weight_bytes(&self) -> u64 {
        self.facts.weight_bytes
    }

    pub(crate) fn facts(&self) -> EngineFacts {
        EngineFacts { cache_peak_bytes: self.scheduler_stats().peak_bytes, ..self.facts.clone() }
    }

    /// Returns whether the last step failed or the worker's thread has died.
    pub(crate) fn has_failed(&self) -> bool {
        lock(&self.status).last_step_failed || self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(crate) fn scheduler_stats(&self) -> SchedulerStats {
        lock(&self.status).scheduler_stats
    }

    pub(crate) fn stats_reader(&self) -> StatsReader {
        StatsReader(self.status.clone())
    }

    /// Returns the token ids of a plain-text prompt, with the special tokens that the tokenizer adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.frontend.tokenizer.encode_prompt(text)
    }

    /// Returns the token ids of `(role, content)` turns under the model's chat template.
    pub fn encode_chat(&self, turns: &[(&str, &str)]) -> Result<Vec<u32>> {
        let messages: Vec<_> = turns.iter().map(|(role, content)| Message::new(role, *content)).collect();
        self.frontend.encode_chat(&messages, TemplateDate::Today, &Default::default())
    }

    /// Returns the text with which the model ends its turn in a chat, if it has no token for that.
    pub fn end_of_turn(&self) -> Option<&str> {
        self.frontend.tokenizer.end_of_turn()
    }

    /// Compiles a grammar in the kbnf dialect.
    pub fn grammar(&self, text: &str) -> Result<Grammar> {
        self.frontend.compile_grammar(text)
    }

    /// Reads a grammar from a file and compiles it.
    pub fn grammar_file(&self, path: &Path) -> Result<Grammar> {
        let text = GRAMMAR_FILE.read_text(path)?;
        self.grammar(&text).map_err(|error| error.at(path.display()))
    }

    /// Queues a request, or returns the reason why it can never run.
    pub fn submit(&self, request: Request) -> Result<Generation> {
        let (submission, generation) = self.prepare(request)?;
        self.send(WorkerCommand::Submit(Box::new(submission)))?;
        Ok(generation)
    }

    /// Admits all of the requests now, or returns `None` if there is not room for all. Each request pauses after every
    /// token until it is passed to `resume`.
    pub(crate) async fn submit_stepped(&self, requests: Vec<Request>) -> Result<Option<Vec<Generation>>> {
        let prepared = requests.into_iter().map(|request| self.prepare(request));
        let (submissions, generations) = prepared.collect::<Result<_>>()?;
        let (reply, admission) = oneshot::channel();
        self.send(WorkerCommand::SubmitStepped { submissions, reply })?;
        match admission.await.map_err(|_| stopped_error())? {
            Admission::Admitted => Ok(Some(generations)),
            Admission::NoRoom => Ok(None),
        }
    }

    /// Lets each of these paused requests generate one more token, in the same step.
    pub(crate) fn resume<'a>(&self, generations: impl Iterator<Item = &'a Generation>) -> Result<()> {
        let ids = generations.map(|generation| generation.id).collect();
        self.send(WorkerCommand::Resume(ids))
    }

    /// Empties the prefix cache, so that no later request reuses anything of an earlier one.
    pub fn clear_cache(&self) -> Result<()> {
        self.send(WorkerCommand::ClearCache)
    }

    /// Times every kernel from now on, which slows the engine a little.
    pub fn start_profile(&self) {
        lock(&self.status).profile = Some(KernelProfile::default());
    }

    /// Stops timing kernels, and returns their times since [`start_profile`](Self::start_profile).
    pub fn finish_profile(&self) -> Vec<KernelTime> {
        lock(&self.status).profile.take().unwrap_or_default().kernels
    }

    /// Checks a request, and returns the worker's side of it and the caller's side.
    fn prepare(&self, request: Request) -> Result<(Submission, Generation)> {
        let initial_state = match self.frontend.check_request(&request)? {
            Some(index) => {
                ResolvedState { id: self.initial_states[index], tokens: &self.frontend.state_prefixes[index] }
            }
            None => ResolvedState { id: EMPTY_STATE, tokens: &[] },
        };
        let id = self.next_id.fetch_add(1, Relaxed);
        let (sender, receiver) = unbounded_channel();
        let job = Job::new(request, &self.frontend, initial_state, sender);
        let sequence = job.sequence_request(id);
        Ok((Submission { job, sequence }, Generation::new(id, receiver, self.commands.clone())))
    }

    fn send(&self, command: WorkerCommand) -> Result<()> {
        self.commands.send(command).map_err(|_| stopped_error())
    }
}

fn stopped_error() -> Error {
    Error::unavailable("the engine has stopped")
}

impl Drop for Engine {
    /// Waits for the worker's thread, because a driver that is still at work when the process exits may crash it.
    fn drop(&mut self) {
        let _ = self.send(WorkerCommand::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
