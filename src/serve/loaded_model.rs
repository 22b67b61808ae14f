//! Pairs an engine with what replies need to know about its model.

use std::{path::Path, sync::Arc};

use crate::{
    engine::{Engine, EngineConfig},
    error::Result,
    progress::Progress,
};

/// A model that is being served. It stays loaded for as long as any request holds it.
pub(super) struct LoadedModel {
    pub engine: Engine,
    /// The model's hub id, or the name of its file or folder.
    pub name: String,
    /// When the model was loaded, in Unix seconds.
    pub created: i64,
    /// The bytes that each token adds to a text, by id.
    pieces: Vec<Vec<u8>>,
}

impl LoadedModel {
    pub fn load(config: &EngineConfig, progress: &dyn Progress) -> Result<Arc<Self>> {
        let engine = Engine::load(config, progress)?;
        let name = display_name(&config.0.model_path);
        let pieces = engine.frontend.tokenizer.token_bytes(engine.frontend.limits.vocab_size);
        Ok(Arc::new(Self { engine, name, created: jiff::Timestamp::now().as_second(), pieces }))
    }

    /// Returns whether a token adds nothing to a text.
    pub fn is_special_token(&self, id: u32) -> bool {
        self.pieces.get(id as usize).is_none_or(Vec::is_empty)
    }

    /// Returns what a token adds to a text, or a special token's own spelling.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        if self.is_special_token(id) {
            self.engine.frontend.tokenizer.id_to_token(id).into_bytes()
        } else {
            self.pieces[id as usize].clone()
        }
    }

    pub fn token_text(&self, id: u32) -> String {
        String::from_utf8_lossy(&self.token_bytes(id)).into_owned()
    }
}

/// Returns the last part of an absolute path, or a hub id without its revision.
fn display_name(model_path: &str) -> String {
    let path = Path::new(model_path);
    if path.is_absolute()
        && let Some(file_name) = path.file_name()
    {
        return file_name.display().to_string();
    }
    model_path.split('@').next().unwrap_or(model_path).into()
}
