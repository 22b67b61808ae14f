//! Defines what every kind of `model_path` resolves to, and opens the tokenizer that may replace a model's own.

use super::weight_files::WeightFiles;
use crate::{
    engine::{architectures::Architecture, config::EngineSettings, weights::Checkpoint},
    error::Result,
    progress::Progress,
    text::Tokenizer,
};

pub(super) enum Weights {
    Opened(Checkpoint),
    /// The files may still have to be downloaded.
    Unopened(WeightFiles),
    /// Only the headers of these GGUF files have been read, so the tensors have their types and shapes but no values.
    PendingGguf {
        files: WeightFiles,
        placeholders: Checkpoint,
    },
}

/// The parts of a model that every kind of `model_path` resolves to.
pub(super) struct ResolvedModel {
    pub architecture: Architecture,
    pub weights: Weights,
    pub tokenizer: Tokenizer,
    pub eos_tokens: Vec<u32>,
}

/// Opens the tokenizer that `tokenizer_path` names, if that is set.
pub(super) fn configured_tokenizer(settings: &EngineSettings, progress: &dyn Progress) -> Result<Option<Tokenizer>> {
    let Some(path) = &settings.tokenizer_path else { return Ok(None) };
    let tokenizer = Tokenizer::open(path, None, progress).map_err(|error| error.at("tokenizer_path"))?;
    Ok(Some(tokenizer))
}
