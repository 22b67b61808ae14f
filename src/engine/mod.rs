//! The embedded inference engine. It knows nothing of benchmarks.
//!
//! An [`Engine`] is a handle to a worker thread. The handle checks each [`Request`] and sends it to the worker, whose
//! loop schedules a step, runs the model and postprocesses the logits. Tokens come back through a [`Generation`].

mod architectures;
mod capacity;
mod command;
mod config;
mod cpu;
mod device;
mod device_info;
mod facts;
mod fields;
mod generation;
mod gpu;
mod grammar;
mod handle;
mod job;
mod job_table;
mod load;
mod loaded_executor;
mod loader;
mod model_runner;
mod profile;
mod program;
#[cfg(any(test, fuzzing))]
mod read_tensors;
mod request;
mod sample;
mod scheduler;
mod status;
mod structured;
mod synthetic;
#[cfg(test)]
mod tests;
mod token;
mod tune;
mod tune_command;
mod weights;
mod worker;

#[cfg(any(test, fuzzing))]
pub(crate) use self::read_tensors::read_tensors;
pub use self::{
    config::EngineConfig,
    device::adapters,
    device_info::{DeviceInfo, DeviceKind},
    generation::Generation,
    grammar::Grammar,
    handle::Engine,
    profile::KernelTime,
    request::Request,
    sample::{Logprob, Sampling},
    token::{Scored, Token},
    tune::{CheckResult, ChosenKernel, DeviceLimits, MeasuredSpeed, SavedFile, TuneReport},
    tune_command::{check_kernels, tune},
};
pub(crate) use self::{
    config::{Bnf, EngineSettings, Pins, Precision, RANDOM_MODEL_PREFIX},
    device::Device,
    facts::{EngineFacts, MemoryEstimate},
    grammar::{GRAMMAR_FILE, check_grammar},
    loader::{COMPANION_FILES, Model, ModelFrontend},
    status::{SchedulerStats, StatsReader},
    structured::{PromptForm, ReplyParts, STRUCTURE_FIELDS, check_json_schema},
};
pub use crate::request::FinishReason;
