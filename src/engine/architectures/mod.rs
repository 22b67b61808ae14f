//! Architectures: each turns a shape and its weights into a program.

mod builder;
mod config;
mod llama;
mod options;
mod random;
mod rope;
pub(super) mod rwkv;

pub(super) use self::{builder::Storage, config::ModelConfig, random::PREFIX as RANDOM};
use super::{program::Program, weights::Checkpoint};
use crate::error::Result;

/// A model's family and sizes.
pub(super) enum Architecture {
    Transformer(ModelConfig),
    Rwkv(rwkv::RwkvShape),
}

impl Architecture {
    pub fn vocabulary(&self) -> usize {
        match self {
            Self::Transformer(config) => config.vocab_size,
            Self::Rwkv(shape) => shape.vocabulary,
        }
    }

    /// Such as `llama` or `rwkv7`.
    pub fn name(&self) -> String {
        match self {
            Self::Transformer(config) => crate::text::name_of(config.model_type),
            Self::Rwkv(shape) => format!("rwkv{}", shape.version as u8),
        }
    }

    /// Gives the tensors the names and the layout that `build` and adapters expect.
    pub fn normalize(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        match self {
            Self::Transformer(config) => llama::tie(config, checkpoint),
            // Its shape could only be read from tensors that were normalized already.
            Self::Rwkv(_) => Ok(()),
        }
    }

    /// `states` are state-tuned files, which follow the model's own initial state in the first slots.
    pub fn build(&self, checkpoint: &Checkpoint, states: &[&Checkpoint], storage: Storage) -> Result<Program> {
        match self {
            Self::Transformer(config) => llama::build(config, checkpoint, storage),
            Self::Rwkv(shape) => rwkv::build(shape, checkpoint, states, storage),
        }
    }
}
