//! A model's files. The small ones are read first, so that a run can be checked before its weights are fetched.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    config::{Pins, Settings},
    generation::Request,
    models::{self, ModelConfig},
    program::Program,
    weights::Checkpoint,
};
use crate::{
    assets::{Folder, Location},
    error::{Error, Result},
    progress::Progress,
    text::{Tokenizer, file},
};

const SINGLE_FILE: &str = "model.safetensors";

/// A model that is found and understood, but not loaded.
pub(crate) struct Model {
    pub settings: Settings,
    pub tokenizer: Arc<Tokenizer>,
    pub limits: Limits,
    pub(super) end_tokens: Vec<u32>,
    folder: Folder,
    config: ModelConfig,
    /// The weights files.
    files: Vec<String>,
}

/// What a request must stay within.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub context: usize,
    pub vocabulary: usize,
}

impl Model {
    pub fn open(settings: &Settings, progress: &dyn Progress) -> Result<Self> {
        let (folder, named_file) =
            Location::open(&settings.model_path, progress).map_err(|error| error.at("model_path"))?;
        if named_file.as_ref().is_some_and(|name| !name.ends_with(".safetensors")) {
            return Err(Error::input(format!(
                "model_path: {} is not a model that the engine reads",
                settings.model_path
            ))
            .fix("name a Hugging Face folder, with config.json and safetensors weights"));
        }
        let config = ModelConfig::read(&folder.require("config.json", None, progress)?)?;
        let context = context(settings, config.context())?;
        let tokenizer = match &settings.tokenizer_path {
            Some(path) => Tokenizer::open(path, None, progress)
                .map_err(|error| error.at("tokenizer_path"))?
                .or_template_of(&folder, progress)?,
            None if folder.optional("tokenizer.json", progress)?.is_none() => {
                return Err(Error::input(format!("{} has no tokenizer.json", folder.pinned()))
                    .fix("set tokenizer_path to one, or to `bytes` for a byte-level model"));
            }
            None => Tokenizer::in_folder(&folder, "tokenizer.json", None, progress)?,
        };
        let generation: Option<Value> =
            folder.optional("generation_config.json", progress)?.as_deref().map(file::read_json).transpose()?;
        let end_tokens =
            [&config.eos_token_id, &generation.unwrap_or_default()["eos_token_id"]].into_iter().flat_map(ids).collect();
        let files = match (shards(&folder, progress)?, &named_file) {
            (Some(shards), named) if named.as_ref().is_none_or(|name| shards.contains(name)) => shards,
            (_, named) => vec![named.clone().unwrap_or_else(|| SINGLE_FILE.into())],
        };
        let mut settings = settings.clone();
        if named_file.is_none() {
            settings.model_path = folder.pinned();
        }
        let limits = Limits { context, vocabulary: config.vocab_size };
        let model = Self { settings, tokenizer: Arc::new(tokenizer), limits, end_tokens, folder, config, files };
        model.pins()?;
        Ok(model)
    }

    /// The weights files that loading would download, with their sizes where known.
    pub fn downloads(&self) -> Vec<(String, Option<u64>)> {
        self.files
            .iter()
            .filter_map(|file| Some((format!("{}/{file}", self.folder.pinned()), self.folder.pending(file)?)))
            .collect()
    }

    pub(super) fn program(&self, progress: &dyn Progress) -> Result<Program> {
        let mut pins = self.pins()?;
        let paths = self.files.iter().map(|file| self.folder.require(file, pins.remove(file.as_str()), progress));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        for (other, pin) in pins {
            self.folder.require(other, Some(pin), progress)?;
        }
        models::build(&self.config, &Checkpoint::open(self.folder.pinned(), &paths)?)
    }

    fn pins(&self) -> Result<BTreeMap<&str, &str>> {
        let listed = |files: &[String]| format!("write a map with a digest for each of: {}", files.join(", "));
        match (&self.settings.expected_sha256, &self.files[..]) {
            (None, _) => Ok(BTreeMap::new()),
            (Some(Pins::One(pin)), [only]) => Ok([(only.as_str(), pin.0.as_str())].into()),
            (Some(Pins::One(_)), files) => {
                Err(Error::input(format!("expected_sha256 is one digest, but the weights are {} files", files.len()))
                    .fix(listed(files)))
            }
            (Some(Pins::ByFile(pins)), files) => match pins.keys().find(|name| !is_inside(name)) {
                Some(name) => {
                    Err(Error::input(format!("expected_sha256 names {name:?}, which is not a file of the model"))
                        .fix(listed(files)))
                }
                None => Ok(pins.iter().map(|(name, pin)| (name.as_str(), pin.0.as_str())).collect()),
            },
        }
    }
}

fn context(settings: &Settings, trained: usize) -> Result<usize> {
    match (settings.max_context, settings.cache_tokens) {
        (Some(asked), _) if asked > trained => {
            Err(Error::input(format!("max_context is {asked}, but the model has only {trained} positions"))
                .fix(format!("set it to {trained} or less, or leave it out")))
        }
        (asked, pool) => Ok(asked.unwrap_or(trained).min(pool.unwrap_or(usize::MAX))),
    }
}

/// A token id, or a list of them.
fn ids(value: &Value) -> Vec<u32> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

/// The files that the index lists, if the model has one.
fn shards(folder: &Folder, progress: &dyn Progress) -> Result<Option<Vec<String>>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    if folder.is_present(SINGLE_FILE) {
        return Ok(None);
    }
    let Some(path) = folder.optional("model.safetensors.index.json", progress)? else { return Ok(None) };
    let files: BTreeSet<String> = file::read_json::<Index>(&path)?.weight_map.into_values().collect();
    match files.iter().find(|name| !is_inside(name)) {
        Some(name) => {
            Err(Error::input(format!("{} lists {name:?}, which is outside the model's folder", path.display()))
                .fix("download the model again"))
        }
        None => Ok(Some(files.into_iter().collect())),
    }
}

fn is_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

impl Limits {
    pub fn check(&self, request: &Request) -> Result<()> {
        let (prompt, output, sampling) = (request.prompt.len(), request.max_tokens, &request.sampling);
        let refuse = |cause: String, fix: &str| Err(Error::input(cause).fix(fix));
        if prompt == 0 || output == 0 {
            return refuse(
                format!("a request of {prompt} prompt and {output} output tokens is empty"),
                "give it at least one of each",
            );
        }
        if prompt.saturating_add(output) > self.context {
            let cause =
                format!("{prompt} prompt and {output} output tokens do not fit the context of {}", self.context);
            return refuse(
                cause,
                "shorten the prompt or the output; max_context and cache_tokens set the context, up to the model's own",
            );
        }
        if let Some(id) = request.prompt.iter().find(|&&id| id as usize >= self.vocabulary) {
            let cause = format!("the prompt has token id {id}, but the model has only {} ids", self.vocabulary);
            return refuse(cause, "use the model's own tokenizer");
        }
        let in_range = (0.0..f32::INFINITY).contains(&sampling.temperature)
            && sampling.top_k != Some(0)
            && sampling.top_p.is_none_or(|share| share > 0.0 && share <= 1.0);
        if !in_range {
            return refuse(
                "a sampling setting is out of range".into(),
                "temperature is 0 or more, top_k 1 or more, and top_p above 0 and at most 1",
            );
        }
        Ok(())
    }
}
