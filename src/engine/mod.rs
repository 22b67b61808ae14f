//! The embedded inference engine. It knows nothing of benchmarks.

mod capacity;
mod config;
mod cpu;
mod device;
mod generation;
mod gpu;
mod model;
mod models;
mod program;
mod sample;
mod scheduler;
#[cfg(test)]
mod tests;
mod weights;
mod worker;

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use self::{capacity::Capacity, generation::Job, model::Limits, program::PAGE, scheduler::Scheduler, worker::Worker};
pub(crate) use self::{config::Settings, device::Device, model::Model};
pub use self::{
    device::{DeviceInfo, DeviceKind, adapters},
    generation::{Generation, Request, Token},
    sample::{Logprob, Sampling},
};
pub use crate::request::FinishReason;
use crate::{
    error::{Error, Result},
    progress::Progress,
    request::Message,
    text::{Date, Tokenizer},
};

/// Checked settings for an [`Engine`]: the keys of `inferlab schema engine`.
#[derive(Clone, Debug)]
pub struct EngineConfig(pub(crate) Settings);

/// A loaded model, and the thread that batches requests to it.
pub struct Engine {
    /// Dropped first, which ends the thread.
    inbox: mpsc::Sender<(Request, Job)>,
    _thread: Joined,
    tokenizer: Arc<Tokenizer>,
    limits: Limits,
    device: String,
    settings: Settings,
}

impl Engine {
    /// Fetches the model if need be, and loads it. It blocks, so call it outside an async runtime.
    pub fn load(config: &EngineConfig, progress: &dyn Progress) -> Result<Self> {
        Self::start(&Model::open(&config.0, progress)?, &Device::choose(&config.0, progress)?, progress)
    }

    pub(crate) fn start(model: &Model, device: &Device, progress: &dyn Progress) -> Result<Self> {
        let program = model.program(progress)?;
        progress.notice(&format!("loading {} on {}", model.settings.model_path, device.describe()));
        let (executor, capacity) = device.load(&program, Capacity::wanted(&model.settings, model.limits.context))?;
        let limits = Limits { context: model.limits.context.min(capacity.pages * PAGE), ..model.limits };
        if limits.context < model.limits.context {
            progress.warning(&format!("the device has room for a context of only {} tokens", limits.context));
        }
        let worker = Worker {
            executor,
            scheduler: Scheduler::new(capacity),
            tokenizer: model.tokenizer.clone(),
            end_tokens: model.end_tokens.clone(),
            vocabulary: program.vocabulary(),
        };
        let (inbox, requests) = mpsc::channel();
        let thread = thread::Builder::new().name("engine".into()).spawn(move || worker.serve(&requests));
        let thread =
            thread.map_err(|error| Error::unavailable(format!("cannot start the engine's thread: {error}")))?;
        let settings = Settings {
            max_context: Some(limits.context),
            cache_tokens: Some(capacity.pages * PAGE),
            threads: if let Device::Cpu { threads } = device { Some(*threads) } else { None },
            ..model.settings.clone()
        };
        Ok(Self {
            inbox,
            _thread: Joined(Some(thread)),
            tokenizer: model.tokenizer.clone(),
            limits,
            device: device.describe(),
            settings,
        })
    }

    /// The device that the model runs on, in words.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The settings, with the values that the model and the device decided.
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The ids of a plain-text prompt, with the special tokens that the tokenizer adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode_prompt(text)
    }

    /// The ids of `(role, content)` turns under the model's chat template.
    pub fn encode_chat(&self, turns: &[(&str, &str)]) -> Result<Vec<u32>> {
        let messages: Vec<_> = turns.iter().map(|(role, content)| Message::new(role, *content)).collect();
        self.tokenizer.encode(&self.tokenizer.render(&messages, Date::Today)?, false)
    }

    pub(crate) fn check(&self, request: &Request) -> Result<()> {
        self.limits.check(request)
    }

    /// Queues a request, or says why it can never run.
    pub fn submit(&self, request: Request) -> Result<Generation> {
        self.check(&request)?;
        let (job, generation) = Job::new(&request, &self.tokenizer);
        self.inbox.send((request, job)).map_err(|_| Error::unavailable("the engine has stopped"))?;
        Ok(generation)
    }
}

/// Waits for the thread when dropped: a driver that is still at work when the process exits may crash it.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}
