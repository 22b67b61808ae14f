//! The embedded inference engine. It knows nothing of benchmarks.

mod architectures;
mod capacity;
mod config;
mod cpu;
mod device;
mod facts;
mod fields;
mod generation;
mod gpu;
mod grammar;
mod job;
mod load;
mod loader;
mod profile;
mod program;
mod sample;
mod scheduler;
#[cfg(test)]
mod tests;
mod weights;
mod worker;

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread::JoinHandle,
};

pub(crate) use self::{
    config::{Bnf, EngineSettings, Pins, Precision},
    device::Device,
    facts::{EngineFacts, MemoryEstimate},
    grammar::{FILE as GRAMMAR_FILE, check as check_grammar},
    loader::{Model, ModelFrontend, SIDE_FILES},
    worker::SchedulerStats,
};
pub use self::{
    device::{DeviceInfo, DeviceKind, adapters},
    generation::{Generation, Request, Scored, Token},
    grammar::Grammar,
    profile::KernelTime,
    sample::{Logprob, Sampling},
};
use self::{
    job::Job,
    scheduler::{SequenceId, SequenceRequest},
    worker::{SharedStatus, WorkerCommand},
};
pub use crate::request::FinishReason;
use crate::{
    error::{Error, Result},
    progress::Progress,
    request::Message,
    text::TemplateDate,
};

/// Checked settings for an [`Engine`]: the keys of `inferlab schema engine`.
#[derive(Clone, Debug)]
pub struct EngineConfig(pub(crate) EngineSettings);

/// A loaded model, and the thread that batches requests to it.
pub struct Engine {
    inbox: mpsc::Sender<WorkerCommand>,
    thread: Option<JoinHandle<()>>,
    next_id: AtomicU64,
    board: Arc<Mutex<SharedStatus>>,
    /// With the values that the model and the device decided.
    pub(crate) front: ModelFrontend,
    /// The scheduler's origin for each of the settings' states.
    origins: Vec<usize>,
    device: String,
    facts: EngineFacts,
    page_bytes: u64,
}

impl Engine {
    /// Fetches the model if need be, and loads it. It blocks, so call it outside an async runtime.
    pub fn load(config: &EngineConfig, progress: &dyn Progress) -> Result<Self> {
        Self::start(&Model::open(&config.0, progress)?, &Device::choose(&config.0, progress)?, progress)
    }

    /// The device that the model runs on, in words.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The bytes that the device holds for the model's weights.
    pub fn weight_bytes(&self) -> u64 {
        self.facts.weight_bytes
    }

    pub(crate) fn facts(&self) -> EngineFacts {
        EngineFacts { cache_peak_bytes: self.census().peak_pages as u64 * self.page_bytes, ..self.facts.clone() }
    }

    /// Whether its last step failed, or its thread has died.
    pub(crate) fn has_failed(&self) -> bool {
        worker::read(&self.board).has_failed || self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(crate) fn census(&self) -> SchedulerStats {
        worker::read(&self.board).census
    }

    /// The ids of a plain-text prompt, with the special tokens that the tokenizer adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.front.tokenizer.encode_prompt(text)
    }

    /// The ids of `(role, content)` turns under the model's chat template.
    pub fn encode_chat(&self, turns: &[(&str, &str)]) -> Result<Vec<u32>> {
        let messages: Vec<_> = turns.iter().map(|(role, content)| Message::new(role, *content)).collect();
        self.front.encode_chat(&messages, TemplateDate::Today, &Default::default())
    }

    /// The text with which the model ends its turn in a chat, if it has no token for that.
    pub fn end_of_turn(&self) -> Option<&str> {
        self.front.tokenizer.end_of_turn()
    }

    /// Compiles a grammar in the kbnf dialect.
    pub fn grammar(&self, text: &str) -> Result<Grammar> {
        self.front.grammar(text)
    }

    /// Reads a grammar from a file, and compiles it.
    pub fn grammar_file(&self, path: &Path) -> Result<Grammar> {
        self.grammar(&GRAMMAR_FILE.read(path)?).map_err(|error| error.at(path.display()))
    }

    /// Queues a request, or says why it can never run.
    pub fn submit(&self, request: Request) -> Result<Generation> {
        let (request, generation) = self.prepare(request)?;
        self.command(WorkerCommand::Submit(Box::new(request))).map(|()| generation)
    }

    /// Admits the requests at once, if there is room for all. After each token, they wait for `resume`.
    pub(crate) async fn hold(&self, requests: Vec<Request>) -> Result<Option<Vec<Generation>>> {
        let (requests, generations) =
            requests.into_iter().map(|request| self.prepare(request)).collect::<Result<_>>()?;
        let (answer, fits) = tokio::sync::oneshot::channel();
        self.command(WorkerCommand::Hold(requests, answer))?;
        Ok(fits.await.map_err(stopped)?.then_some(generations))
    }

    /// Gives each of these held requests one more token, in the same step.
    pub(crate) fn resume<'a>(&self, generations: impl Iterator<Item = &'a Generation>) -> Result<()> {
        self.command(WorkerCommand::Resume(generations.map(|generation| generation.id).collect()))
    }

    fn prepare(&self, request: Request) -> Result<((SequenceId, Job, SequenceRequest), Generation)> {
        let (origin, prefix) = match self.front.check(&request)? {
            Some(state) => (self.origins[state], &self.front.prefixes[state][..]),
            None => (0, &[][..]),
        };
        let (id, (sender, tokens)) = (self.next_id.fetch_add(1, Relaxed), tokio::sync::mpsc::unbounded_channel());
        let (job, wish) = Job::new(request, &self.front, origin, prefix, sender);
        Ok(((id, job, wish), Generation::new(id, tokens, self.inbox.clone())))
    }

    /// Empties the prefix cache: no later request reuses anything of an earlier one.
    pub fn clear_cache(&self) -> Result<()> {
        self.command(WorkerCommand::ClearCache)
    }

    /// Times every kernel from now on, which slows the engine a little.
    pub fn start_profile(&self) {
        worker::read(&self.board).profile = Some(Default::default());
    }

    /// Ends the timing, and gives what it found.
    pub fn finish_profile(&self) -> Vec<KernelTime> {
        worker::read(&self.board).profile.take().unwrap_or_default().0
    }

    fn command(&self, command: WorkerCommand) -> Result<()> {
        self.inbox.send(command).map_err(stopped)
    }
}

fn stopped<E>(_: E) -> Error {
    Error::unavailable("the engine has stopped")
}

impl Drop for Engine {
    /// Waits for the thread: a driver that is still at work when the process exits may crash it.
    fn drop(&mut self) {
        let _ = self.command(WorkerCommand::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Reads every value of a weights file, both ways round.
#[cfg(any(test, fuzzing))]
pub(crate) fn read_tensors(path: &Path) -> Result<()> {
    let checkpoint = weights::Checkpoint::open(String::new(), &[path.into()])?;
    checkpoint.names().try_for_each(|name| checkpoint.tensor(name)?.transposed()?.values().map(drop))
}
