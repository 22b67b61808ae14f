//! A model's files. The small ones are read first, so that a run can be checked before its weights are fetched.

mod files;
mod find;
mod frontend;
mod limits;

use std::{path::Path, sync::Arc};

use self::find::{Found, WeightFiles, find};
pub(crate) use self::{find::SIDE_FILES, frontend::ModelFrontend, limits::Limits};
use super::{
    architectures::{Architecture, Storage, rwkv},
    config::{EngineSettings, Layers, QuantType},
    grammar::Grammars,
    program::Program,
    weights::{Checkpoint, LoraAdapter},
};
use crate::{
    error::{Error, Result},
    progress::Progress,
    text::{Tokenizer, file},
};

/// RWKV's state has no length, so this is only the largest `max_context`.
const ENDLESS: usize = 1 << 24;

/// A model that is found and understood, but not loaded.
pub(crate) struct Model {
    pub front: ModelFrontend,
    pub(super) architecture: Architecture,
    weights: WeightFiles,
    adapters: Vec<LoraAdapter>,
    /// For each of the settings' states, its tensors if it is a tuned one.
    pub(super) tuned: Vec<Option<Checkpoint>>,
}

impl Model {
    pub fn open(settings: &EngineSettings, progress: &dyn Progress) -> Result<Self> {
        let mut settings = settings.clone();
        let Found { architecture, weights, tokenizer, end_tokens } = find(&mut settings, progress)?;
        let limits = Limits { context: context(&settings, &architecture)?, vocabulary: architecture.vocabulary() };
        let is_rwkv = matches!(architecture, Architecture::Rwkv(_));
        let tokenizer = Arc::new(if is_rwkv { tokenizer.or_rwkv_template() } else { tokenizer });
        warn_of_idle_quantization(&settings, progress);

        let mut adapters = Vec::new();
        for lora in &mut settings.lora {
            let alpha = lora.alpha.map(|alpha| alpha as f32);
            let mut adapter = LoraAdapter::open(&lora.path, alpha, progress).map_err(|error| error.at("lora"))?;
            if is_rwkv {
                rwkv::normalize(&mut adapter.tensors)?;
            }
            lora.alpha.get_or_insert(adapter.alpha.into());
            adapters.push(adapter);
        }
        let states = settings.state.iter().map(|state| open_state(state.path.as_ref(), is_rwkv, &tokenizer, limits));
        let (prefixes, tuned) = states.collect::<Result<_>>().map_err(|error| error.at("state"))?;
        let grammars = Arc::new(Grammars::new(&settings.bnf, tokenizer.clone(), limits.vocabulary, &end_tokens));
        let front = ModelFrontend { settings, tokenizer, limits, end_tokens, prefixes, grammars };
        Ok(Self { front, architecture, weights, adapters, tuned })
    }

    /// The weights files that loading would download, with their sizes where known.
    pub fn downloads(&self) -> Vec<(String, Option<u64>)> {
        if let WeightFiles::Unopened(files) = &self.weights { files.downloads() } else { Vec::new() }
    }

    pub(super) fn program(&self, progress: &dyn Progress) -> Result<Program> {
        let mut checkpoint = match &self.weights {
            WeightFiles::Opened(checkpoint) => checkpoint.clone(),
            WeightFiles::Unopened(files) => files.open(progress)?,
        };
        self.architecture.normalize(&mut checkpoint)?;
        self.adapters
            .iter()
            .try_for_each(|adapter| adapter.blend(&mut checkpoint))
            .map_err(|error| error.at("lora"))?;
        self.build(&checkpoint)
    }

    /// The program without a download: where the weights are not here yet, that of 16-bit ones.
    pub(super) fn likely_program(&self, progress: &dyn Progress) -> Result<Program> {
        if self.downloads().is_empty() {
            self.program(progress)
        } else {
            self.build(&Checkpoint::random(String::new()))
        }
    }

    fn build(&self, checkpoint: &Checkpoint) -> Result<Program> {
        let tuned: Vec<_> = self.tuned.iter().flatten().collect();
        self.architecture.build(checkpoint, &tuned, Storage::new(&self.front.settings))
    }
}

/// The tokens of a text, or the tensors of a tuned state.
fn open_state(
    path: &Path,
    is_rwkv: bool,
    tokenizer: &Tokenizer,
    limits: Limits,
) -> Result<(Vec<u32>, Option<Checkpoint>)> {
    let refuse = |cause: &str, fix: &str| Err(Error::input(format!("{} {cause}", path.display())).fix(fix));
    if Checkpoint::holds_tensors(path)? {
        if !is_rwkv {
            return refuse(
                "holds tensors, but a transformer's state is a text",
                "name a text file to put before each prompt",
            );
        }
        let mut tuned = Checkpoint::open(String::new(), &[path.into()])?;
        tuned.advice = "use a state that was tuned on this model";
        return rwkv::normalize(&mut tuned).map(|()| (Vec::new(), Some(tuned)));
    }
    let text = file::read(path)?;
    let tokens = tokenizer.encode_prompt(&text)?;
    if text.is_empty() || tokens.is_empty() {
        return refuse("is empty", "write the text that is to precede each prompt");
    }
    if tokens.len() + 2 > limits.context {
        let cause = format!("has {} tokens, which leaves no room in a context of {}", tokens.len(), limits.context);
        return refuse(&cause, "shorten it, or raise max_context");
    }
    limits.check_ids(&path.display().to_string(), tokens.iter().copied())?;
    Ok((tokens, None))
}

fn warn_of_idle_quantization(settings: &EngineSettings, progress: &dyn Progress) {
    match (settings.quant == Layers::First(0), settings.quant_type) {
        (true, QuantType::Nf4) => {
            progress.warning("`quant` is 0, so no layer is in NF4; set it to a number of layers, or `all`")
        }
        (false, QuantType::None) => {
            progress.warning("`quant_type` is none, so no layer is quantized; set it to int8 or nf4")
        }
        _ => {}
    }
}

fn context(settings: &EngineSettings, architecture: &Architecture) -> Result<usize> {
    let Architecture::Transformer(config) = architecture else { return Ok(settings.max_context.unwrap_or(ENDLESS)) };
    match (settings.max_context, config.context()) {
        (Some(asked), trained) if asked > trained => {
            Err(Error::input(format!("max_context is {asked}, but the model has only {trained} positions"))
                .fix(format!("set it to {trained} or less, or leave it out")))
        }
        (asked, trained) => Ok(asked.unwrap_or(trained).min(settings.cache_tokens.unwrap_or(usize::MAX))),
    }
}
