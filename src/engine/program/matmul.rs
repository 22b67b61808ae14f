//! The matmul op, and the order in which executors lay out its weight.

use std::ops::Range;

use super::BufferId;
use crate::engine::weights::Matrix;

/// `input · weightᵀ + bias`, then the epilogue.
pub(in crate::engine) struct Matmul {
    /// What a profile calls it.
    pub name: &'static str,
    pub input: BufferId,
    pub output: BufferId,
    pub weight: Matrix,
    pub bias: Option<Vec<f32>>,
    pub epilogue: Epilogue,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::engine) enum Epilogue {
    Store,
    /// Adds to the output: a residual connection.
    Add,
    /// Multiplies by another buffer, and adds to the output.
    AddGated(#[serde(skip)] BufferId),
    /// The weight is `[gate; up]`, and the output is `silu(gate) * up`.
    SwiGlu,
    Tanh,
    Sigmoid,
    Silu,
    SquaredRelu,
    /// RWKV-6's decay: `exp(-exp(y))`.
    Decay,
    /// RWKV-7's decay: `exp(-DECAY_BOUND * sigmoid(y))`.
    BoundedDecay,
}

/// `exp(-0.5)`.
pub(in crate::engine) const DECAY_BOUND: f32 = 0.606_530_66;

impl Matmul {
    /// Both executors compute a *panel* at a time: two vectors of `lanes` rows each. They are
    /// neighbours, or under `SwiGlu` a gate and its up, so that the epilogue has both in registers.
    pub fn panels(&self, lanes: usize) -> usize {
        self.weight.rows().div_ceil(2 * lanes)
    }

    /// The weight rows of a panel, with `None` for padding.
    pub fn panel_rows(&self, lanes: usize, panel: usize) -> impl Iterator<Item = Option<usize>> {
        let (rows, gated) = (self.weight.rows(), self.epilogue == Epilogue::SwiGlu);
        (0..2 * lanes).map(move |slot| match gated {
            true => Some(panel * lanes + slot % lanes)
                .filter(|&row| row < rows / 2)
                .map(|row| row + slot / lanes * (rows / 2)),
            false => Some(panel * 2 * lanes + slot).filter(|&row| row < rows),
        })
    }

    /// The bias in the order of the panels' rows.
    pub fn panel_bias(&self, lanes: usize, panels: Range<usize>) -> Option<Vec<f32>> {
        let (bias, rows) = (self.bias.as_ref()?, panels.flat_map(|panel| self.panel_rows(lanes, panel)));
        Some(rows.map(|row| row.map_or(0.0, |row| bias[row])).collect())
    }
}
