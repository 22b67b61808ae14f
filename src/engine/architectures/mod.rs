//! Turns a model's sizes and weights into a program, with one module for each architecture.

mod architecture;
mod builder;
mod config;
mod format_policy;
mod gguf;
mod llama;
mod options;
mod random;
mod rope;
pub(super) mod rwkv;

pub(super) use self::{
    architecture::Architecture, config::ModelConfig, format_policy::WeightFormatPolicy, gguf::GgufModel,
    random::parse_random_model,
};
