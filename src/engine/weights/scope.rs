//! Fetches a checkpoint's tensors by names relative to a dotted prefix, as candle's `VarBuilder` does.

use std::fmt::Display;

use super::{Checkpoint, Matrix, Tensor};
use crate::error::Result;

/// The tensors under one prefix, such as `model.layers.0.`. Fetching a tensor checks its shape and marks it as used.
pub(crate) struct TensorScope<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

impl<'a> TensorScope<'a> {
    pub fn root(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, prefix: String::new() }
    }

    pub fn child(&self, name: impl Display) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{name}.", self.prefix) }
    }

    /// Returns a matrix, together with the changes that LoRA adapters make to it.
    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Matrix> {
        let tensor = self.tensor(name, &[rows, columns])?;
        let lora_deltas = self.checkpoint.lora_deltas.get(&self.full_name(name));
        Ok(Matrix::with_lora(tensor, lora_deltas.cloned().unwrap_or_default()))
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.checkpoint.has_tensor(&self.full_name(name))
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        self.tensor(name, &[length])?.values()
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.checkpoint.use_tensor(&self.full_name(name), shape)
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}
