//! Reads the files of the `state` setting, each of which is a text prefix or a tuned RWKV state.

use std::path::Path;

use super::Limits;
use crate::{
    engine::{
        architectures::{Architecture, rwkv},
        config::EngineSettings,
        weights::Checkpoint,
    },
    error::{Error, Result},
    text::{Tokenizer, file},
};

/// The shortest request has one prompt token and one output token.
const MIN_REQUEST_TOKENS: usize = 2;

#[derive(Default)]
pub(super) struct InitialStates {
    /// Each state in the settings has an entry here, which is empty for a tuned state.
    pub prefixes: Vec<Vec<u32>>,
    /// The tuned states are in the order of the settings.
    pub tuned: Vec<Checkpoint>,
}

impl InitialStates {
    pub fn read(
        settings: &EngineSettings,
        architecture: &Architecture,
        tokenizer: &Tokenizer,
        limits: Limits,
    ) -> Result<Self> {
        let mut states = Self::default();
        for state in &settings.state {
            let path = Path::new(&state.path);
            if Checkpoint::is_weights_file(path)? {
                states.tuned.push(open_tuned_state(path, architecture)?);
                states.prefixes.push(Vec::new());
            } else {
                states.prefixes.push(read_prefix(path, tokenizer, limits)?);
            }
        }
        Ok(states)
    }
}

fn open_tuned_state(path: &Path, architecture: &Architecture) -> Result<Checkpoint> {
    if !architecture.is_rwkv() {
        let cause = format!("{} holds tensors, but a transformer's state is a text", path.display());
        return Err(Error::input(cause).fix("name a text file to put before each prompt"));
    }
    let mut checkpoint = Checkpoint::open(String::new(), &[path.into()])?;
    checkpoint.mismatch_fix = "use a state that was tuned on this model";
    rwkv::normalize_layout(&mut checkpoint)?;
    Ok(checkpoint)
}

fn read_prefix(path: &Path, tokenizer: &Tokenizer, limits: Limits) -> Result<Vec<u32>> {
    let name = path.display().to_string();
    let text = file::read_text(path)?;
    let tokens = tokenizer.encode_prompt(&text)?;
    if text.is_empty() || tokens.is_empty() {
        return Err(Error::input(format!("{name} is empty")).fix("write the text that is to precede each prompt"));
    }
    if tokens.len() + MIN_REQUEST_TOKENS > limits.max_context {
        let cause =
            format!("{name} has {} tokens, which leaves no room in a context of {}", tokens.len(), limits.max_context);
        return Err(Error::input(cause).fix("shorten it, or raise max_context"));
    }
    limits.check_token_ids(&name, tokens.iter().copied())?;
    Ok(tokens)
}
