//! Recognizes RWKV checkpoints, and converts those in the training layout to Ai00's layout, which the engine reads.
//!
//! A training checkpoint has other names for a few tensors, and its low-rank matrices and states are transposed.

use crate::{engine::weights::Checkpoint, error::Result};

const TRANSPOSED_SUFFIXES: [&str; 9] = ["w1", "w2", "a1", "a2", "g1", "g2", "v1", "v2", "time_state"];

pub(crate) fn is_rwkv(checkpoint: &Checkpoint) -> bool {
    checkpoint.names().any(|name| name.starts_with("blocks.") && name.contains(".att."))
}

/// Converts a model, an adapter or a tuned state to Ai00's layout, unless it is in that layout already.
pub(crate) fn normalize_layout(checkpoint: &mut Checkpoint) -> Result<()> {
    if !has_training_layout(checkpoint) {
        return Ok(());
    }
    checkpoint.rename_tensors(|name| name.replace("time_faaaa", "time_first").replace("time_maa", "time_mix"));
    let is_transposed = |name: &&str| TRANSPOSED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    let transposed_names: Vec<String> = checkpoint.names().filter(is_transposed).map(String::from).collect();
    for name in transposed_names {
        let tensor = checkpoint.tensor(&name)?.transposed()?;
        checkpoint.insert(&name, tensor);
    }
    Ok(())
}

fn has_training_layout(checkpoint: &Checkpoint) -> bool {
    let is_training_name = |name: &str| name.contains("time_maa") || name.contains("time_faaaa");
    // A rank is below the hidden size, so in the training layout the longer axis of `w1` comes first.
    let is_training_w1 = |name: &str| {
        name.ends_with(".att.w1") && checkpoint.tensor(name).is_ok_and(|w1| w1.shape.first() > w1.shape.last())
    };
    checkpoint.is_pytorch || checkpoint.names().any(|name| is_training_name(name) || is_training_w1(name))
}
