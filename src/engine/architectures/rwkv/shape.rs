//! Detects an RWKV model's version and sizes from its tensors, because the model has no config file.

use super::layout::normalize_layout;
use crate::{
    engine::{architectures::options::MAX_DIMENSION, weights::Checkpoint},
    error::{Error, Result},
};

/// RWKV-6's token shift has this many outputs, whose low-rank MLPs are stacked in one pair of tensors.
pub(super) const V6_SHIFT_OUTPUTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Version {
    V4 = 4,
    V5,
    V6,
    V7,
}

/// An RWKV model's version and sizes.
#[derive(Clone, Copy)]
pub(crate) struct RwkvShape {
    pub version: Version,
    pub layers: usize,
    pub hidden_size: usize,
    /// The channel mix expands to this size.
    pub intermediate_size: usize,
    pub vocab_size: usize,
    /// RWKV-4 has no heads, so its head size is 1.
    pub head_size: usize,
    pub ranks: Ranks,
}

/// The ranks of the low-rank MLPs. A rank is zero if the version lacks that MLP.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ranks {
    pub mix: usize,
    pub decay: usize,
    pub learning_rate: usize,
    pub value: usize,
    pub gate: usize,
}

impl RwkvShape {
    /// Normalizes the checkpoint's layout, and then reads its shape.
    pub fn detect(checkpoint: &mut Checkpoint) -> Result<Self> {
        checkpoint.mismatch_fix =
            "use a whole RWKV model of version 4, 5.2, 6 or 7; an adapter goes under `lora`, and a state under `state`";
        normalize_layout(checkpoint)?;

        let [vocab_size, hidden_size] = matrix_shape(checkpoint, "emb.weight")?;
        let mut layers = 1;
        while checkpoint.has_tensor(&format!("blocks.{layers}.ln1.weight")) {
            layers += 1;
        }
        let detector = ShapeDetector { checkpoint, layers, hidden_size };
        let version = detector.version()?;
        let ranks = detector.ranks(version)?;
        let head_size = detector.head_size(version)?;
        let [intermediate_size, _] = detector.block_matrix_shape("ffn.key.weight")?;
        Ok(Self { version, layers, hidden_size, intermediate_size, vocab_size, head_size, ranks })
    }

    pub(super) fn heads(&self) -> usize {
        self.hidden_size / self.head_size
    }
}

struct ShapeDetector<'a> {
    checkpoint: &'a Checkpoint,
    layers: usize,
    hidden_size: usize,
}

impl ShapeDetector<'_> {
    fn version(&self) -> Result<Version> {
        let has_tensor = |name: &str| self.checkpoint.has_tensor(&format!("blocks.0.att.{name}"));
        let has_decay_per_channel =
            || self.block_matrix_shape("att.time_decay").is_ok_and(|[heads, size]| heads * size == self.hidden_size);
        if has_tensor("r_k") {
            Ok(Version::V7)
        } else if has_tensor("time_mix_x") {
            Ok(Version::V6)
        } else if !has_tensor("ln_x.weight") {
            Ok(Version::V4)
        } else if has_tensor("gate.weight") && has_decay_per_channel() {
            Ok(Version::V5)
        } else {
            let cause = format!("{} is RWKV 5.0 or 5.1, which is not supported", self.checkpoint.name);
            Err(Error::input(cause).fix(self.checkpoint.mismatch_fix))
        }
    }

    fn ranks(&self, version: Version) -> Result<Ranks> {
        let rank = |name: &str| self.block_matrix_shape(name).map(|[rows, _]| rows);
        Ok(match version {
            Version::V4 | Version::V5 => Ranks::default(),
            Version::V6 => Ranks {
                mix: rank("att.time_mix_w1")?.div_ceil(V6_SHIFT_OUTPUTS),
                decay: rank("att.time_decay_w1")?,
                ..Ranks::default()
            },
            Version::V7 => Ranks {
                mix: 0,
                value: if self.layers > 1 { rank("att.v1")? } else { 0 },
                decay: rank("att.w1")?,
                learning_rate: rank("att.a1")?,
                gate: rank("att.g1")?,
            },
        })
    }

    fn head_size(&self, version: Version) -> Result<usize> {
        let per_head_tensor = match version {
            Version::V4 => return Ok(1),
            Version::V5 | Version::V6 => "att.time_first",
            Version::V7 => "att.r_k",
        };
        let [heads, head_size] = self.block_matrix_shape(per_head_tensor)?;
        if heads * head_size != self.hidden_size {
            let cause = format!("has {heads} heads of {head_size}, but the width is {}", self.hidden_size);
            return Err(self.checkpoint.tensor_error(per_head_tensor, cause));
        }
        Ok(head_size)
    }

    /// Returns the shape of a matrix in the last block, which has every tensor, whereas the first may lack some.
    fn block_matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        matrix_shape(self.checkpoint, &format!("blocks.{}.{name}", self.layers - 1))
    }
}

fn matrix_shape(checkpoint: &Checkpoint, name: &str) -> Result<[usize; 2]> {
    match checkpoint.tensor(name)?.shape[..] {
        [rows, columns] if rows.max(columns) <= MAX_DIMENSION => Ok([rows, columns]),
        ref other => Err(checkpoint.tensor_error(name, format!("has shape {other:?}, but must be a matrix"))),
    }
}
