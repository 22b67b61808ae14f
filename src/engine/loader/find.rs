//! Follows `model_path` to an architecture, its weights and its tokenizer.

use serde_json::Value;

use super::files::Files;
use crate::{
    assets::{Location, ModelFolder},
    engine::{
        EngineSettings,
        architectures::{Architecture, ModelConfig, RANDOM, rwkv},
        weights::Checkpoint,
    },
    error::{Error, Result},
    progress::Progress,
    text::{Tokenizer, file},
};

/// Every file that may be read beside one that a path names.
pub(crate) const SIDE_FILES: [&str; 12] = [
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "adapter_config.json",
    RWKV_TOKENIZERS[0],
    RWKV_TOKENIZERS[1],
    RWKV_TOKENIZERS[2],
    RWKV_TOKENIZERS[3],
];

const RWKV_END_TOKEN: u32 = 0;
/// What an RWKV model's tokenizer may be called in its folder.
const RWKV_TOKENIZERS: [&str; 4] =
    ["rwkv_vocab_v20230424.json", "rwkv_vocab_v20230424.txt", "world_vocab.json", "tokenizer.json"];

pub(super) enum WeightFiles {
    Opened(Checkpoint),
    /// They may have to be downloaded.
    Unopened(Files),
}

/// What each kind of `model_path` comes to.
pub(super) struct Found {
    pub architecture: Architecture,
    pub weights: WeightFiles,
    pub tokenizer: Tokenizer,
    pub end_tokens: Vec<u32>,
}

/// Also pins `model_path` to the revision that it found.
pub(super) fn find(settings: &mut EngineSettings, progress: &dyn Progress) -> Result<Found> {
    let named_tokenizer = || {
        let opened = settings.tokenizer_path.as_ref().map(|path| Tokenizer::open(path, None, progress));
        opened.transpose().map_err(|error| error.at("tokenizer_path"))
    };
    if let Some(shape) = settings.model_path.strip_prefix(RANDOM) {
        if settings.expected_sha256.is_some() || !settings.lora.is_empty() {
            return Err(Error::input("random weights have no file to pin and no adapter")
                .fix("remove `expected_sha256` and `lora`"));
        }
        return Ok(Found {
            architecture: Architecture::random(shape).map_err(|error| error.at("model_path"))?,
            weights: WeightFiles::Opened(Checkpoint::random(settings.model_path.clone())),
            tokenizer: named_tokenizer()?.unwrap_or_else(Tokenizer::bytes),
            end_tokens: Vec::new(),
        });
    }
    let (folder, named) = Location::open(&settings.model_path, progress).map_err(|error| error.at("model_path"))?;
    let is_file = named.is_some();
    let files = Files::find(folder, named, settings.expected_sha256.as_ref(), progress)?;
    let mut opened = is_file.then(|| files.open(progress)).transpose()?;
    if let Some(mut checkpoint) = opened.take_if(|checkpoint| rwkv::is_rwkv(checkpoint)) {
        let shape = rwkv::RwkvShape::detect(&mut checkpoint)?;
        let tokenizer = named_tokenizer()?.map_or_else(|| rwkv_tokenizer(&files.folder, &shape, progress), Ok)?;
        let (architecture, weights) = (Architecture::Rwkv(shape), WeightFiles::Opened(checkpoint));
        return Ok(Found { architecture, weights, tokenizer, end_tokens: vec![RWKV_END_TOKEN] });
    }

    let folder = &files.folder;
    let config = folder.require("config.json", None, progress).map_err(|error| match folder {
        ModelFolder::Local(_) => {
            error.fix("name a Hugging Face model's folder, or an RWKV model's own .st or .pth file")
        }
        ModelFolder::Hub(_) => error,
    });
    let config = ModelConfig::read(&config?, progress)?;
    let tokenizer = match named_tokenizer()? {
        Some(tokenizer) => tokenizer.or_template_of(folder, progress)?,
        None if folder.optional("tokenizer.json", progress)?.is_none() => {
            return Err(Error::input(format!("{} has no tokenizer.json", folder.pinned()))
                .fix("set tokenizer_path to one, or to `bytes` for a byte-level model"));
        }
        None => Tokenizer::in_folder(folder, "tokenizer.json", None, progress)?,
    };
    let generation: Option<Value> =
        folder.optional("generation_config.json", progress)?.as_deref().map(file::read_json).transpose()?;
    let mut end_tokens = ids(&config.eos_token_id);
    end_tokens.extend(ids(&generation.unwrap_or_default()["eos_token_id"]));
    end_tokens.extend(tokenizer.end_token.filter(|id| !end_tokens.contains(id)));
    if !is_file {
        settings.model_path = folder.pinned();
    }
    let weights = opened.map_or(WeightFiles::Unopened(files), WeightFiles::Opened);
    Ok(Found { architecture: Architecture::Transformer(config), weights, tokenizer, end_tokens })
}

fn rwkv_tokenizer(folder: &ModelFolder, shape: &rwkv::RwkvShape, progress: &dyn Progress) -> Result<Tokenizer> {
    if shape.vocabulary == 256 {
        return Ok(Tokenizer::bytes());
    }
    match RWKV_TOKENIZERS.iter().find(|name| folder.is_present(name)) {
        Some(name) => Tokenizer::open(&format!("{}/{name}", folder.pinned()), None, progress),
        None => Err(Error::input(format!("{} has no tokenizer for this RWKV model", folder.pinned())).fix(
            "set tokenizer_path to the World vocabulary, rwkv_vocab_v20230424.json or .txt, or to a tokenizer.json",
        )),
    }
}

/// A token id, or a list of them.
fn ids(value: &Value) -> Vec<u32> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}
