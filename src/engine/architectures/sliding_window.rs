//! Reads from a `config.json` which layers attend only to a sliding window.

use serde::Deserialize;

use super::model_type::ModelType;

const DEFAULT_SLIDING_WINDOW: usize = 4096;
const DEFAULT_MAX_WINDOW_LAYERS: usize = 28;
const DEFAULT_SLIDING_WINDOW_PATTERN: usize = 6;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "they are the names in the config")]
pub(super) enum LayerType {
    FullAttention,
    SlidingAttention,
    LinearAttention,
}

/// The options that decide each layer's window, under their names in the config.
#[derive(Default, Deserialize)]
pub(super) struct WindowConfig {
    /// A missing key means the default window, whereas null means no window.
    #[serde(default = "default_sliding_window")]
    pub sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    /// In Gemma 3, the last of every so many layers attends to all earlier tokens.
    pub sliding_window_pattern: Option<usize>,
    pub layer_types: Option<Vec<LayerType>>,
}

fn default_sliding_window() -> Option<usize> {
    Some(DEFAULT_SLIDING_WINDOW)
}

impl WindowConfig {
    /// Returns the option that `transformers` would ignore for this model, or that its versions read differently.
    ///
    /// Setting that option is an error, because nobody can say what such a model is meant to compute.
    pub fn ambiguous_key(&self, model_type: ModelType) -> Option<&'static str> {
        let has_layer = |layer_type| self.layer_types.as_ref().is_some_and(|types| types.contains(&layer_type));
        let has_sliding_layers = has_layer(LayerType::SlidingAttention);
        let has_full_layers = has_layer(LayerType::FullAttention);
        let is_enabled = self.use_sliding_window == Some(true);
        match model_type {
            ModelType::Qwen3_5 if has_sliding_layers => Some("layer_types"),
            ModelType::Qwen3_5 if is_enabled => Some("use_sliding_window"),
            ModelType::Qwen3_5 => Some("sliding_window"),
            _ if has_layer(LayerType::LinearAttention) => Some("layer_types"),
            ModelType::Llama | ModelType::Qwen3Moe if has_sliding_layers => Some("layer_types"),
            ModelType::Llama => Some("sliding_window"),
            ModelType::Mistral if has_full_layers && self.sliding_window.is_some() => Some("layer_types"),
            ModelType::Qwen2 | ModelType::Qwen3 if has_sliding_layers && !is_enabled => Some("layer_types"),
            ModelType::Qwen3Moe if is_enabled => Some("use_sliding_window"),
            _ => None,
        }
    }

    pub fn is_sliding_layer(&self, model_type: ModelType, layer: usize) -> bool {
        let listed = self.layer_types.as_ref().map(|types| types[layer] == LayerType::SlidingAttention);
        match model_type {
            ModelType::Llama | ModelType::Qwen3Moe | ModelType::Qwen3_5 => false,
            ModelType::Mistral => true,
            ModelType::Qwen2 | ModelType::Qwen3 if self.use_sliding_window != Some(true) => false,
            ModelType::Qwen2 | ModelType::Qwen3 => {
                listed.unwrap_or(layer >= self.max_window_layers.unwrap_or(DEFAULT_MAX_WINDOW_LAYERS))
            }
            ModelType::Gemma3 => {
                let pattern = self.sliding_window_pattern.unwrap_or(DEFAULT_SLIDING_WINDOW_PATTERN);
                listed.unwrap_or(!(layer + 1).is_multiple_of(pattern))
            }
        }
    }
}
