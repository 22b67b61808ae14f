//! Undoes the arithmetic that llama.cpp's converter does on some of a model's vectors.

use crate::{
    engine::weights::{Checkpoint, DType, Tensor},
    error::Result,
};

/// Restores the weight of a norm that multiplies by `1 + weight`. The file has that sum.
pub(super) fn subtract_one(checkpoint: &mut Checkpoint, name: &str, length: usize) -> Result<()> {
    map_vector(checkpoint, name, length, |value| value - 1.0)
}

/// Replaces each value of a vector by what `restore` makes of it.
pub(super) fn map_vector(
    checkpoint: &mut Checkpoint,
    name: &str,
    length: usize,
    restore: fn(f32) -> f32,
) -> Result<()> {
    let values: Vec<f32> = checkpoint.use_tensor(name, &[length])?.values()?.into_iter().map(restore).collect();
    checkpoint.insert(name, Tensor::from_values(&values, DType::F32, vec![length]));
    Ok(())
}
