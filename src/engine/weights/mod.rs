//! Weights as they lie in their files, and the views of them that a model's ops use.

mod checkpoint;
mod matrix;

pub(super) use checkpoint::{Checkpoint, Cursor};
pub(super) use matrix::{Format, Matrix};
