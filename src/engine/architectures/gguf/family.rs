//! Defines what sets one architecture of GGUF files apart: its names, and what llama.cpp's converter did to its tensors.

use super::{
    config::ConfigTranslation,
    names::{Rename, rename},
};
use crate::{
    engine::{architectures::ModelConfig, weights::Checkpoint},
    error::Result,
};

/// What one value of `general.architecture` has beyond the names that all share.
pub(super) struct GgufFamily {
    pub architecture: &'static str,
    /// The `model_type` in `config.json`.
    pub model_type: &'static str,
    /// More keys of the metadata, as in `OPTIONAL_KEYS`.
    pub keys: &'static [Rename],
    /// More tensors of a layer, as in `LAYER_TENSORS`. These come first.
    pub layer_tensors: &'static [Rename],
    /// Sets the options that are not simply a key under another name.
    pub complete_config: fn(&mut ConfigTranslation) -> Result<()>,
    /// Undoes the converter's changes to the tensors, which have their Hugging Face names by then.
    pub restore_tensors: fn(&ModelConfig, &mut Checkpoint) -> Result<()>,
}

/// Returns a family that has only the shared names, and whose tensors the converter leaves as they are.
pub(super) const fn plain(architecture: &'static str, model_type: &'static str) -> GgufFamily {
    GgufFamily {
        architecture,
        model_type,
        keys: &[],
        layer_tensors: &[],
        complete_config: |_| Ok(()),
        restore_tensors: |_, _| Ok(()),
    }
}

/// No key says whether a model has biases, so its tensors do.
pub(super) fn detect_biases(translation: &mut ConfigTranslation) -> Result<()> {
    for Rename { gguf: tensor, hugging_face: option } in
        [rename("blk.0.attn_q.bias", "attention_bias"), rename("blk.0.ffn_down.bias", "mlp_bias")]
    {
        if translation.checkpoint.has_tensor(tensor) {
            translation.set(option, true);
        }
    }
    Ok(())
}
