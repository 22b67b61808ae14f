//! Architectures: each turns a `config.json` and its weights into a program.

mod config;
mod llama;
mod rope;

pub(super) use config::ModelConfig;
pub(super) use llama::build;
