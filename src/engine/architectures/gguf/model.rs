//! Finds the family of a GGUF model, and gives its tensors the names and the layout that Hugging Face has.

use std::sync::Arc;

use super::{
    config::ConfigTranslation,
    families::FAMILIES,
    family::GgufFamily,
    names::{LAYER_PREFIX, LAYER_TENSORS, MODEL_TENSORS, Rename},
};
use crate::{
    assets::{GgufFile, GgufMetadata},
    engine::{architectures::ModelConfig, program::ValueHeadOrder, weights::Checkpoint},
    error::{Error, Result},
    text::{escape_for_terminal, excerpt},
};

/// A GGUF model in the terms of Hugging Face.
pub(in crate::engine) struct GgufModel {
    pub config: ModelConfig,
    pub checkpoint: Checkpoint,
}

/// Picks one of the two names of a tensor.
type Naming = fn(&Rename) -> &'static str;
const GGUF: Naming = |names| names.gguf;
const HUGGING_FACE: Naming = |names| names.hugging_face;

impl GgufModel {
    /// `parts` are the headers of all the model's files, in order.
    pub fn new(parts: &[GgufFile]) -> Result<Self> {
        let metadata = &parts[0].metadata;
        let family = GgufFamily::of(metadata).map_err(|error| error.at(&parts[0].name))?;
        let mut checkpoint = Checkpoint::from_gguf(parts)?;
        let mut config = family.config(metadata, &checkpoint)?;
        // This is the one change of the converter that is not undone. It concerns only linear attention.
        config.linear_attention.value_head_order = ValueHeadOrder::Tiled;

        // After the renaming, such a tensor would take the place of another.
        if let Some(name) = checkpoint.names().find(|name| family.tensor_name(name, HUGGING_FACE, GGUF).is_some()) {
            return Err(checkpoint.tensor_error(name, "has no place in this model"));
        }
        checkpoint.rename_tensors(|name| family.tensor_name(name, GGUF, HUGGING_FACE).unwrap_or_else(|| name.into()));
        checkpoint.name_in_file = Arc::new(move |name| family.tensor_name(name, HUGGING_FACE, GGUF));
        (family.restore_tensors)(&config, &mut checkpoint)?;
        Ok(Self { config, checkpoint })
    }
}

impl GgufFamily {
    fn of(metadata: &GgufMetadata) -> Result<&'static Self> {
        let quote = |text: &str| escape_for_terminal(&excerpt(text, 60));
        if let Some(kind) = metadata.values.get_string("general.type").filter(|&kind| kind != "model") {
            return Err(Error::input(format!("its general.type is `{}`, so it is not a model", quote(kind)))
                .fix("name the file of the language model itself"));
        }
        let architecture = metadata.values.get_string("general.architecture").unwrap_or("(none named)");
        FAMILIES.iter().find(|family| family.architecture == architecture).ok_or_else(|| {
            let known: Vec<&str> = FAMILIES.iter().map(|family| family.architecture).collect();
            Error::input(format!("the architecture `{}` is not supported", quote(architecture))).fix(format!(
                "use a file whose architecture is one of {}; or serve this one elsewhere and use `kind: openai`",
                known.join(", ")
            ))
        })
    }

    pub(super) fn config(&self, metadata: &GgufMetadata, checkpoint: &Checkpoint) -> Result<ModelConfig> {
        let mut translation = ConfigTranslation::new(self.architecture, metadata, checkpoint)?;
        translation.set("model_type", self.model_type);
        translation.translate_keys(self.keys);
        (self.complete_config)(&mut translation).map_err(|error| error.at(&checkpoint.name))?;
        translation.finish()
    }

    /// Translates the name of a tensor, if the family knows it.
    fn tensor_name(&self, name: &str, from: Naming, to: Naming) -> Option<String> {
        let Some(numbered_name) = name.strip_prefix(from(&LAYER_PREFIX)) else {
            return look_up(MODEL_TENSORS.iter(), name, from, to);
        };
        let (layer, name_in_layer) = numbered_name.split_once('.')?;
        let translated = look_up(self.layer_tensors.iter().chain(LAYER_TENSORS), name_in_layer, from, to)?;
        Some(format!("{}{layer}.{translated}", to(&LAYER_PREFIX)))
    }
}

fn look_up<'a>(mut table: impl Iterator<Item = &'a Rename>, name: &str, from: Naming, to: Naming) -> Option<String> {
    table.find_map(|names| {
        let suffix = name.strip_prefix(from(names)).filter(|suffix| ["", ".weight", ".bias"].contains(suffix))?;
        Some(format!("{}{suffix}", to(names)))
    })
}
