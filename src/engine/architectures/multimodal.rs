//! Finds the text model within the config and the tensors of a model that also reads images.

use serde_json::{Map, Value};

use super::options::{malformed, non_null};
use crate::error::Result;

/// The `model_type` of each multimodal model, and that of its text model.
const TEXT_MODEL_TYPES: &[(&str, &str)] = &[("gemma3", "gemma3_text"), ("qwen3_5", "qwen3_5_text")];

/// These keys of the outer config apply to the text model too. The others describe the vision model.
const SHARED_KEYS: [&str; 4] = ["eos_token_id", "tie_word_embeddings", "quantization_config", "auto_map"];

/// Each pair is a part of a tensor's name in a multimodal checkpoint, and the same part in a text model. The first two
/// are the older layout.
const TEXT_NAME_PARTS: [(&str, &str); 3] =
    [("language_model.model.", "model."), ("language_model.lm_head.", "lm_head."), ("model.language_model.", "model.")];

const VISION_PREFIXES: &[&str] = &["vision_tower.", "multi_modal_projector.", "visual."];

/// Returns the config of the text model, which is the whole config unless the model is multimodal.
pub(super) fn text_config(json: &Map<String, Value>) -> Result<Map<String, Value>> {
    let model_type = json.get("model_type").and_then(Value::as_str);
    let Some(&(_, text_model_type)) = TEXT_MODEL_TYPES.iter().find(|(name, _)| Some(*name) == model_type) else {
        return Ok(json.clone());
    };
    let Some(Value::Object(text_config)) = json.get("text_config") else {
        return Err(malformed("the config of a multimodal model has no text_config"));
    };
    let mut text_config = text_config.clone();
    text_config.entry("model_type").or_insert(text_model_type.into());
    for key in SHARED_KEYS {
        if let Some(value) = non_null(json, key) {
            text_config.insert(key.into(), value.clone());
        }
    }
    Ok(text_config)
}

/// Returns the name that a tensor of a model or of its adapter would have if the model were only its text part.
pub(super) fn text_tensor_name(name: &str) -> String {
    match TEXT_NAME_PARTS.iter().find(|(part, _)| name.contains(part)) {
        Some((part, replacement)) => name.replacen(part, replacement, 1),
        None => name.into(),
    }
}

pub(super) fn is_vision_tensor(name: &str) -> bool {
    let name = name.strip_prefix("model.").unwrap_or(name);
    VISION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_of_either_layout_gets_its_name_in_a_text_model() {
        for (name, expected) in [
            ("language_model.model.norm.weight", "model.norm.weight"),
            ("model.language_model.norm.weight", "model.norm.weight"),
            ("language_model.lm_head.weight", "lm_head.weight"),
            ("base_model.model.language_model.model.layers.0", "base_model.model.model.layers.0"),
            ("base_model.model.model.language_model.layers.0", "base_model.model.model.layers.0"),
            ("model.norm.weight", "model.norm.weight"),
        ] {
            assert_eq!(text_tensor_name(name), expected);
        }
    }
}
