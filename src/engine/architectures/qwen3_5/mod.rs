//! Qwen3.5's text model, in which layers of linear attention alternate with layers of full attention.

mod config;
mod linear_attention;
mod model;

pub(super) use self::{config::LinearAttentionConfig, model::build};
