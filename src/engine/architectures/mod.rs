//! Turns a model's sizes and weights into a program, with one module for each family.

mod architecture;
mod blocks;
mod builder;
mod config;
mod experts_config;
mod format_policy;
mod gemma3;
mod gguf;
mod linear_attention_config;
mod llama;
mod model_type;
mod multimodal;
mod options;
mod qwen3_5;
mod qwen3_moe;
mod random;
mod rope;
mod rope_options;
pub(super) mod rwkv;
mod sliding_window;
mod yarn;

pub(super) use self::{
    architecture::Architecture, config::ModelConfig, format_policy::WeightFormatPolicy, gguf::GgufModel,
    random::parse_random_model,
};
