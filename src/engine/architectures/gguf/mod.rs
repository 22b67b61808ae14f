//! Maps a GGUF model to the `config.json` and the tensors that it was converted from, so that one architecture runs both.
//!
//! To add a family, add a row to `families.rs`.

mod config;
mod families;
mod family;
mod gemma3;
mod model;
mod names;
mod qwen3_5;
mod qwen3_moe;
mod rotary;
mod vectors;

pub(in crate::engine) use self::model::GgufModel;
pub(super) use self::rotary::apply_frequency_divisors;
