//! Tells an RWKV model's version and sizes from its tensors.
//!
//! Models are read in Ai00's layout. A training checkpoint has other names for a few tensors, and the
//! last two axes of its low-rank matrices and states the other way round.

use crate::{
    engine::{architectures::config::LARGEST_DIMENSION, weights::Checkpoint},
    error::{Error, Result},
};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Version {
    V4 = 4,
    V5,
    V6,
    V7,
}

#[derive(Clone, Copy)]
pub(crate) struct RwkvShape {
    pub version: Version,
    pub layers: usize,
    pub width: usize,
    /// Of the channel mix.
    pub inner: usize,
    pub vocabulary: usize,
    /// 1 in RWKV-4, which has no heads.
    pub head_size: usize,
    pub ranks: Ranks,
}

/// The ranks of the low-rank projections. Those that a version lacks are zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ranks {
    pub mix: usize,
    pub decay: usize,
    pub rate: usize,
    pub value: usize,
    pub gate: usize,
}

pub(crate) fn is_rwkv(checkpoint: &Checkpoint) -> bool {
    checkpoint.names().any(|name| name.starts_with("blocks.") && name.contains(".att."))
}

/// Brings a model, an adapter or a state into Ai00's layout.
pub(crate) fn normalize(checkpoint: &mut Checkpoint) -> Result<()> {
    // A rank is below the width, so the longer axis of `w1` comes first in training.
    let is_tall = |name: &str| checkpoint.tensor(name).is_ok_and(|w1| w1.shape.first() > w1.shape.last());
    let is_from_training = checkpoint.is_pickled
        || checkpoint.names().any(|name| {
            name.contains("time_maa") || name.contains("time_faaaa") || (name.ends_with(".att.w1") && is_tall(name))
        });
    if !is_from_training {
        return Ok(());
    }
    checkpoint.rename(|name| name.replace("time_faaaa", "time_first").replace("time_maa", "time_mix"));
    let endings = ["w1", "w2", "a1", "a2", "g1", "g2", "v1", "v2", "time_state"];
    let swapped = checkpoint.names().filter(|name| endings.iter().any(|ending| name.ends_with(ending)));
    for name in swapped.map(String::from).collect::<Vec<_>>() {
        checkpoint.set(&name, checkpoint.tensor(&name)?.transposed()?);
    }
    Ok(())
}

impl RwkvShape {
    pub fn detect(checkpoint: &mut Checkpoint) -> Result<Self> {
        checkpoint.advice =
            "use a whole RWKV model of version 4, 5.2, 6 or 7; an adapter goes under `lora`, and a state under `state`";
        normalize(checkpoint)?;
        let matrix = |name: &str| match checkpoint.tensor(name)?.shape[..] {
            [rows, columns] if rows.max(columns) <= LARGEST_DIMENSION => Ok((rows, columns)),
            ref other => Err(checkpoint.wrong(name, format!("has shape {other:?}, but must be a matrix"))),
        };
        let ((vocabulary, width), blocks) = (matrix("emb.weight")?, checkpoint.root().at("blocks"));
        let layers = (1..).find(|&layer| !blocks.at(layer).has("ln1.weight")).expect("the tensors are finite");
        let has = |name: &str| blocks.at("0.att").has(name);
        // The last layer has every tensor, where the first may lack some.
        let of_layer = |name: &str| matrix(&format!("blocks.{}.{name}", layers - 1));
        let rank = |name: &str| of_layer(&format!("att.{name}")).map(|(rank, _)| rank);
        let (version, ranks) = if has("r_k") {
            let value = if layers > 1 { rank("v1")? } else { 0 };
            (Version::V7, Ranks { mix: 0, decay: rank("w1")?, rate: rank("a1")?, value, gate: rank("g1")? })
        } else if has("time_mix_x") {
            (
                Version::V6,
                Ranks { mix: rank("time_mix_w1")?.div_ceil(5), decay: rank("time_decay_w1")?, ..Ranks::default() },
            )
        } else if !has("ln_x.weight") {
            (Version::V4, Ranks::default())
        } else if has("gate.weight") && of_layer("att.time_decay").is_ok_and(|(heads, size)| heads * size == width) {
            (Version::V5, Ranks::default())
        } else {
            let cause = format!("{} is RWKV 5.0 or 5.1, which is not supported", checkpoint.name);
            return Err(Error::input(cause).fix(checkpoint.advice));
        };
        let by_head = if version == Version::V7 { "att.r_k" } else { "att.time_first" };
        let (heads, head_size) = if version == Version::V4 { (width, 1) } else { of_layer(by_head)? };
        if heads * head_size != width {
            return Err(
                checkpoint.wrong(by_head, format!("has {heads} heads of {head_size}, but the width is {width}"))
            );
        }
        Ok(Self { version, layers, width, inner: of_layer("ffn.key.weight")?.0, vocabulary, head_size, ranks })
    }
}
