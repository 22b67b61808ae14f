//! Gives the loader one interface to all architectures.

use super::{
    ModelConfig, WeightFormatPolicy,
    blocks::add_tied_head,
    gemma3, llama,
    model_type::ModelType,
    multimodal::text_tensor_name,
    qwen3_5, qwen3_moe,
    rwkv::{self, RwkvShape},
};
use crate::{
    engine::{program::Program, weights::Checkpoint},
    error::Result,
    text::serialized_name,
};

/// A model's family and sizes.
pub(in crate::engine) enum Architecture {
    Transformer(Box<ModelConfig>),
    Rwkv(RwkvShape),
}

impl Architecture {
    pub fn vocab_size(&self) -> usize {
        match self {
            Self::Transformer(config) => config.vocab_size,
            Self::Rwkv(shape) => shape.vocab_size,
        }
    }

    /// Returns a name such as `llama` or `rwkv7`.
    pub fn name(&self) -> String {
        match self {
            Self::Transformer(config) => serialized_name(config.model_type),
            Self::Rwkv(shape) => format!("rwkv{}", shape.version as u8),
        }
    }

    pub fn is_rwkv(&self) -> bool {
        matches!(self, Self::Rwkv(_))
    }

    /// Gives the tensors the names and the layout that `build` and LoRA adapters expect.
    pub fn normalize(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        match self {
            Self::Transformer(config) => {
                checkpoint.rename_tensors(text_tensor_name);
                add_tied_head(config, checkpoint)
            }
            // An RWKV checkpoint was already normalized when its shape was detected.
            Self::Rwkv(_) => Ok(()),
        }
    }

    /// Gives a LoRA adapter's tensors the names and the layout that `normalize` gives the model's.
    pub fn normalize_adapter(&self, adapter: &mut Checkpoint) -> Result<()> {
        match self {
            Self::Transformer(config) => {
                adapter.rename_tensors(text_tensor_name);
                if config.linear_attention.has_reordered_heads()
                    && let Some(name) = adapter.names().find(|name| name.contains(".linear_attn."))
                {
                    let error = adapter.tensor_error(name, "changes linear attention, whose heads GGUF has reordered");
                    return Err(error.fix("apply the adapter to the model's safetensors"));
                }
            }
            Self::Rwkv(_) => rwkv::normalize_layout(adapter)?,
        }
        Ok(())
    }

    /// Builds the model's program. `tuned_states` fill the state slots that follow the model's own initial state.
    pub fn build(
        &self,
        checkpoint: &Checkpoint,
        tuned_states: &[&Checkpoint],
        format_policy: WeightFormatPolicy,
    ) -> Result<Program> {
        format_policy.check(checkpoint)?;
        match self {
            Self::Transformer(config) => match config.model_type {
                ModelType::Llama | ModelType::Mistral | ModelType::Qwen2 | ModelType::Qwen3 => {
                    llama::build(config, checkpoint, format_policy)
                }
                ModelType::Qwen3_5 => qwen3_5::build(config, checkpoint, format_policy),
                ModelType::Qwen3Moe => qwen3_moe::build(config, checkpoint, format_policy),
                ModelType::Gemma3 => gemma3::build(config, checkpoint, format_policy),
            },
            Self::Rwkv(shape) => rwkv::build(shape, checkpoint, tuned_states, format_policy),
        }
    }
}
