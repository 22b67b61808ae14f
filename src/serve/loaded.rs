//! A model as the front ends see it. It stays loaded for as long as any request holds it.

use std::{path::Path, sync::Arc};

use crate::{
    engine::{Engine, EngineConfig},
    error::Result,
    progress::Progress,
};

pub(super) struct Loaded {
    pub engine: Engine,
    /// A hub id, or the name of the model's file or folder.
    pub name: String,
    /// When it was loaded, in Unix seconds.
    pub created: i64,
    pieces: Vec<Vec<u8>>,
}

impl Loaded {
    pub fn new(config: &EngineConfig, progress: &dyn Progress) -> Result<Arc<Self>> {
        let (engine, path) = (Engine::load(config, progress)?, &config.0.model_path);
        let name = match Path::new(path).file_name().filter(|_| Path::new(path).is_absolute()) {
            Some(name) => name.display().to_string(),
            None => path.split('@').next().unwrap_or(path).into(),
        };
        let pieces = engine.front.tokenizer.pieces(engine.front.limits.vocabulary);
        Ok(Arc::new(Self { engine, name, created: jiff::Timestamp::now().as_second(), pieces }))
    }

    /// What a token adds to a text, or a special token's own spelling.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        self.special(id).map_or_else(|| self.pieces.get(id as usize).cloned().unwrap_or_default(), String::into_bytes)
    }

    pub fn text(&self, id: u32) -> String {
        String::from_utf8_lossy(&self.bytes(id)).into_owned()
    }

    /// The spelling of a token that adds nothing to a text.
    pub fn special(&self, id: u32) -> Option<String> {
        self.pieces.get(id as usize).is_none_or(Vec::is_empty).then(|| self.engine.front.tokenizer.spelling(id))
    }
}
