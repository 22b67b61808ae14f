//! Resolves a `model_path` that names a GGUF model. Its header has all but the weights, so those can come later.

use super::{
    resolved::{ResolvedModel, Weights, configured_tokenizer},
    weight_files::WeightFiles,
};
use crate::{
    assets::{GgufFile, ModelFolder, gguf_part_names},
    engine::{
        architectures::{Architecture, GgufModel, WeightFormatPolicy},
        config::EngineSettings,
        weights::Checkpoint,
    },
    error::{Error, Result},
    progress::Progress,
    text::Tokenizer,
};

const TOKENS_KEY: &str = "tokenizer.ggml.tokens";
/// These keys name the tokens that end a text, a turn and a message.
const END_TOKEN_KEYS: [&str; 3] =
    ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
/// A file has no key for the other end tokens of `generation_config.json`. As in llama.cpp, they are known by their text.
const END_TOKEN_TEXTS: [&str; 14] = [
    "<EOT>",
    "<end_of_turn>",
    "<eos>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|file_sep|>",
    "<|fim_pad|>",
    "<|im_end|>",
    "<|repo_name|>",
    "<｜end▁of▁sentence｜>",
    END_TOKEN_OR_HTML_TAG,
];
/// In Gemma's vocabulary this is ordinary text, so it ends an output only if the file calls it a control token.
const END_TOKEN_OR_HTML_TAG: &str = "</s>";
const TOKEN_TYPES_KEY: &str = "tokenizer.ggml.token_type";
const CONTROL_TOKEN: i64 = 3;

/// `file_name` is the model's file in `folder`, or one of its parts.
pub(super) fn resolve_gguf(
    folder: ModelFolder,
    file_name: &str,
    settings: &EngineSettings,
    progress: &dyn Progress,
) -> Result<ResolvedModel> {
    let files = WeightFiles::named(folder, gguf_part_names(file_name), settings.expected_sha256.as_ref())?;
    let needs_download = files.needs_download();
    let parts = if needs_download { files.read_gguf_headers(progress)? } else { files.open_gguf(progress)? };
    let GgufModel { config, checkpoint } = GgufModel::new(&parts)?;
    let architecture = Architecture::Transformer(Box::new(config));
    check_tensors(&architecture, checkpoint.clone(), settings)?;

    let header = &parts[0];
    let mut eos_tokens = end_tokens(header, architecture.vocab_size())?;
    let tokenizer = match configured_tokenizer(settings, progress)? {
        Some(tokenizer) => tokenizer.with_fallback_gguf_template(&header.metadata, &settings.model_path),
        None => own_tokenizer(header, &settings.model_path)?,
    };
    eos_tokens.extend(tokenizer.eos_token_id);
    eos_tokens.sort_unstable();
    eos_tokens.dedup();

    let weights = if needs_download {
        Weights::PendingGguf { files, placeholders: checkpoint }
    } else {
        Weights::Opened(checkpoint)
    };
    Ok(ResolvedModel { architecture, weights, tokenizer, eos_tokens })
}

/// Builds the program once for its checks, so that a bad file is refused before the slow work on its tokenizer.
fn check_tensors(architecture: &Architecture, mut checkpoint: Checkpoint, settings: &EngineSettings) -> Result<()> {
    architecture.normalize(&mut checkpoint)?;
    architecture.build(&checkpoint, &[], WeightFormatPolicy::new(settings)).map(drop)
}

fn own_tokenizer(header: &GgufFile, location: &str) -> Result<Tokenizer> {
    let fix = "set tokenizer_path to the model's tokenizer.json or hub id, or to `bytes` for a byte-level model";
    if !header.metadata.values.contains_key(TOKENS_KEY) {
        return Err(Error::input(format!("{} has no tokenizer", header.name)).fix(fix));
    }
    Tokenizer::from_gguf(&header.metadata, location).map_err(|error| error.fix(fix))
}

/// Returns the tokens that end an output, and checks the file's tokens against the model's `vocab_size`.
fn end_tokens(header: &GgufFile, vocab_size: usize) -> Result<Vec<u32>> {
    let texts = header.metadata.list(TOKENS_KEY, |token| token.as_str()).unwrap_or_default();
    if texts.len() > vocab_size {
        return Err(header.error(format!("it has {} tokens, but embeddings for only {vocab_size}", texts.len())));
    }
    let types = header.metadata.list(TOKEN_TYPES_KEY, |token_type| token_type.as_i64()).unwrap_or_default();
    let mut tokens = Vec::new();
    for (id, text) in texts.iter().enumerate() {
        let is_html_tag = *text == END_TOKEN_OR_HTML_TAG && types.get(id) != Some(&CONTROL_TOKEN);
        if END_TOKEN_TEXTS.contains(text) && !is_html_tag {
            tokens.push(id as u32);
        }
    }
    for key in END_TOKEN_KEYS {
        match header.whole_number(key) {
            Some(id) if id < vocab_size as u64 => tokens.push(id as u32),
            Some(id) => return Err(header.error(format!("its {key} is {id}, but it has only {vocab_size} ids"))),
            None => {}
        }
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use gguf_rs_lib::format::{GGUFValueType, MetadataValue, metadata::MetadataArray};

    use super::*;
    use crate::testing;

    #[test]
    fn an_end_token_is_known_by_its_text_unless_it_is_an_html_tag() {
        let folder = ModelFolder::Local(testing::fixture("gguf").into());
        let mut header = GgufFile::read_parts(&folder, &["gemma3-BF16.gguf".into()], &()).unwrap().remove(0);
        let list = |kind, items: &[MetadataValue]| {
            MetadataValue::Array(Box::new(MetadataArray::new(kind, items.to_vec()).unwrap()))
        };
        let texts = ["a", "<eos>", "</s>", "<end_of_turn>"].map(|text| MetadataValue::String(text.into()));
        header.metadata.values.insert(TOKENS_KEY.into(), list(GGUFValueType::String, &texts));
        for key in END_TOKEN_KEYS {
            header.metadata.values.remove(key);
        }
        for (type_of_tag, expected) in [(4, &[1, 3][..]), (3, &[1, 2, 3])] {
            let types = [1, 3, type_of_tag, 1].map(MetadataValue::I32);
            header.metadata.values.insert(TOKEN_TYPES_KEY.into(), list(GGUFValueType::I32, &types));
            assert_eq!(end_tokens(&header, texts.len()).unwrap(), expected);
        }
    }
}
