//! Resolves `model_path` to an architecture, its weights and its tokenizer.

use serde_json::Value;

use super::{
    gguf::resolve_gguf,
    resolved::{ResolvedModel, Weights, configured_tokenizer},
    weight_files::{SHARD_INDEX_FILE, WeightFiles},
};
use crate::{
    assets::{Location, ModelFolder, OpenedLocation},
    engine::{
        architectures::{
            Architecture, ModelConfig, parse_random_model,
            rwkv::{RwkvShape, is_rwkv},
        },
        config::{EngineSettings, RANDOM_MODEL_PREFIX},
        weights::Checkpoint,
    },
    error::{Error, Result},
    progress::Progress,
    text::{Tokenizer, file},
};

/// Loading may read any of these files from the folder of a file that the settings name.
pub(crate) const COMPANION_FILES: [&str; 12] = [
    CONFIG_FILE,
    GENERATION_CONFIG_FILE,
    SHARD_INDEX_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "adapter_config.json",
    RWKV_TOKENIZER_FILES[0],
    RWKV_TOKENIZER_FILES[1],
    RWKV_TOKENIZER_FILES[2],
    RWKV_TOKENIZER_FILES[3],
];

const CONFIG_FILE: &str = "config.json";
const GENERATION_CONFIG_FILE: &str = "generation_config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
/// An RWKV model uses the first of these files that its folder has.
const RWKV_TOKENIZER_FILES: [&str; 4] =
    ["rwkv_vocab_v20230424.json", "rwkv_vocab_v20230424.txt", "world_vocab.json", TOKENIZER_FILE];

const RWKV_EOS_TOKEN: u32 = 0;
/// An RWKV model with this many tokens is a byte-level model.
const BYTE_VOCAB_SIZE: usize = 256;

/// Resolves the model. If `model_path` names a folder or a hub id, it is rewritten to the revision that was found.
pub(super) fn resolve(settings: &mut EngineSettings, progress: &dyn Progress) -> Result<ResolvedModel> {
    if let Some(shape) = settings.model_path.strip_prefix(RANDOM_MODEL_PREFIX) {
        return resolve_random(shape, settings, progress);
    }
    let opened = Location::open(&settings.model_path, progress).map_err(|error| error.at("model_path"))?;
    if let Some(file_name) = opened.gguf_file_name() {
        settings.model_path = opened.pinned;
        return resolve_gguf(opened.folder, &file_name, settings, progress);
    }
    let OpenedLocation { folder, file_name, .. } = opened;
    let names_a_file = file_name.is_some();
    let files = WeightFiles::find(folder, file_name, settings.expected_sha256.as_ref(), progress)?;
    if !names_a_file {
        let pinned_path = files.folder.pinned_location();
        let model = resolve_transformer(files, None, settings, progress)?;
        settings.model_path = pinned_path;
        return Ok(model);
    }

    // Only its tensors tell whether a file is an RWKV model or a transformer.
    let checkpoint = files.open(progress)?;
    if is_rwkv(&checkpoint) {
        resolve_rwkv(checkpoint, &files.folder, settings, progress)
    } else {
        resolve_transformer(files, Some(checkpoint), settings, progress)
    }
}

fn resolve_random(shape: &str, settings: &EngineSettings, progress: &dyn Progress) -> Result<ResolvedModel> {
    if settings.expected_sha256.is_some() || !settings.lora.is_empty() {
        return Err(Error::input("random weights have no file to pin and no adapter")
            .fix("remove `expected_sha256` and `lora`"));
    }
    Ok(ResolvedModel {
        architecture: parse_random_model(shape).map_err(|error| error.at("model_path"))?,
        weights: Weights::Opened(Checkpoint::random(settings.model_path.clone())),
        tokenizer: configured_tokenizer(settings, progress)?.unwrap_or_else(Tokenizer::bytes),
        eos_tokens: Vec::new(),
    })
}

fn resolve_rwkv(
    mut checkpoint: Checkpoint,
    folder: &ModelFolder,
    settings: &EngineSettings,
    progress: &dyn Progress,
) -> Result<ResolvedModel> {
    let shape = RwkvShape::detect(&mut checkpoint)?;
    let tokenizer = match configured_tokenizer(settings, progress)? {
        Some(tokenizer) => tokenizer,
        None => default_rwkv_tokenizer(folder, &shape, progress)?,
    };
    Ok(ResolvedModel {
        architecture: Architecture::Rwkv(shape),
        weights: Weights::Opened(checkpoint),
        tokenizer,
        eos_tokens: vec![RWKV_EOS_TOKEN],
    })
}

/// `checkpoint` holds the tensors of `files`, if those have been opened already.
fn resolve_transformer(
    files: WeightFiles,
    checkpoint: Option<Checkpoint>,
    settings: &EngineSettings,
    progress: &dyn Progress,
) -> Result<ResolvedModel> {
    let folder = &files.folder;
    let config_path = folder.require_file(CONFIG_FILE, None, progress).map_err(|error| match folder {
        ModelFolder::Local(_) => {
            error.fix("name a Hugging Face model's folder, a .gguf file, or an RWKV model's own .st or .pth file")
        }
        ModelFolder::Hub(_) => error,
    })?;
    let config = ModelConfig::read(&config_path, progress)?;
    let tokenizer = match configured_tokenizer(settings, progress)? {
        Some(tokenizer) => tokenizer.with_fallback_template_from(folder, progress)?,
        None => default_transformer_tokenizer(folder, progress)?,
    };
    let eos_tokens = eos_tokens(&config, &tokenizer, folder, progress)?;
    let weights = match checkpoint {
        Some(checkpoint) => Weights::Opened(checkpoint),
        None => Weights::Unopened(files),
    };
    Ok(ResolvedModel { architecture: Architecture::Transformer(Box::new(config)), weights, tokenizer, eos_tokens })
}

fn default_transformer_tokenizer(folder: &ModelFolder, progress: &dyn Progress) -> Result<Tokenizer> {
    if folder.find_file(TOKENIZER_FILE, progress)?.is_none() {
        return Err(Error::input(format!("{} has no {TOKENIZER_FILE}", folder.pinned_location()))
            .fix("set tokenizer_path to one, or to `bytes` for a byte-level model"));
    }
    Tokenizer::from_folder(folder, TOKENIZER_FILE, None, progress)
}

fn default_rwkv_tokenizer(folder: &ModelFolder, shape: &RwkvShape, progress: &dyn Progress) -> Result<Tokenizer> {
    if shape.vocab_size == BYTE_VOCAB_SIZE {
        return Ok(Tokenizer::bytes());
    }
    match RWKV_TOKENIZER_FILES.iter().find(|name| folder.is_available_locally(name)) {
        Some(name) => Tokenizer::open(&format!("{}/{name}", folder.pinned_location()), None, progress),
        None => Err(Error::input(format!("{} has no tokenizer for this RWKV model", folder.pinned_location())).fix(
            "set tokenizer_path to the World vocabulary, rwkv_vocab_v20230424.json or .txt, or to a tokenizer.json",
        )),
    }
}

/// Collects the end-of-sequence tokens of a transformer's config, its generation config and its tokenizer.
fn eos_tokens(
    config: &ModelConfig,
    tokenizer: &Tokenizer,
    folder: &ModelFolder,
    progress: &dyn Progress,
) -> Result<Vec<u32>> {
    let mut tokens = token_ids(&config.eos_token_id);
    if let Some(path) = folder.find_file(GENERATION_CONFIG_FILE, progress)? {
        let generation_config: Value = file::read_json(&path)?;
        tokens.extend(token_ids(&generation_config["eos_token_id"]));
    }
    if let Some(token) = tokenizer.eos_token_id
        && !tokens.contains(&token)
    {
        tokens.push(token);
    }
    Ok(tokens)
}

/// Reads a value that is either one token id or a list of them.
fn token_ids(value: &Value) -> Vec<u32> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    items.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}
