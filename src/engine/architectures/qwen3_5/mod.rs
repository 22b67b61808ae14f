//! Qwen3.5's text model, in which layers of linear attention alternate with layers of full attention.

mod linear_attention;
mod model;
#[cfg(test)]
mod tests;

pub(super) use self::model::build;
