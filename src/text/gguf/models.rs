//! Turns each kind of GGUF vocabulary into a model of the `tokenizers` crate, with the steps around it.

use ahash::AHashMap;
use serde_json::{Value, json};
use tokenizers::{
    ModelWrapper,
    models::{
        bpe::{BPE, BpeBuilder},
        wordpiece::WordPiece,
    },
};

use super::pre_tokenizers::PreTokenizer;
use crate::{
    assets::GgufMetadata,
    error::{Error, Result},
    text::display::{escape_for_terminal, excerpt},
};

/// SentencePiece writes a space as this character.
const SPACE_MARKER: &str = "▁";
/// No real token is longer. Trying every split of a longer one would take too long.
const MAX_MERGED_TOKEN_BYTES: usize = 256;

/// A model, and the steps around it as a `tokenizer.json` writes them.
pub(super) struct Pipeline {
    pub model: ModelWrapper,
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    pub decoder: Value,
    /// Whether a prompt starts with BOS if the file does not say.
    pub adds_bos: bool,
}

impl Pipeline {
    pub fn new(metadata: &GgufMetadata, tokens: &[&str]) -> Result<Self> {
        match metadata.values.get_string("tokenizer.ggml.model").unwrap_or_default() {
            "gpt2" => byte_level_bpe(metadata, tokens),
            "llama" => sentencepiece(metadata, tokens),
            "gemma4" => gemma4(metadata, tokens),
            "bert" => wordpiece(metadata, tokens),
            other => Err(unknown_value("tokenizer.ggml.model", other)),
        }
    }
}

fn unknown_value(key: &str, value: &str) -> Error {
    Error::input(format!("its `{key}` is `{}`, whose rules are not known", quoted_part(value)))
}

fn quoted_part(text: &str) -> String {
    escape_for_terminal(&excerpt(text, 60))
}

fn byte_level_bpe(metadata: &GgufMetadata, tokens: &[&str]) -> Result<Pipeline> {
    let Some(name) = metadata.values.get_string("tokenizer.ggml.pre") else {
        return Err(Error::input("it has no `tokenizer.ggml.pre`, which says how a text is split into words"));
    };
    let rules = PreTokenizer::named(name).ok_or_else(|| unknown_value("tokenizer.ggml.pre", name))?;
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let mut steps: Vec<Value> = rules.patterns.iter().copied().map(split_step).collect();
    steps.push(byte_level.clone());

    let builder = bpe_with_listed_merges(metadata, tokens)?.ignore_merges(rules.prefers_whole_words);
    Ok(Pipeline {
        model: builder.build().map_err(Error::input)?.into(),
        normalizer: Value::Null,
        pre_tokenizer: json!({"type": "Sequence", "pretokenizers": steps}),
        decoder: byte_level,
        adds_bos: rules.adds_bos,
    })
}

/// SentencePiece lists no merges. It joins the two neighbours that make the token with the highest score.
fn sentencepiece(metadata: &GgufMetadata, tokens: &[&str]) -> Result<Pipeline> {
    let scores = metadata.list("tokenizer.ggml.scores", |score| score.as_f64())?;
    if scores.len() != tokens.len() {
        return Err(Error::input(format!("it has {} scores for {} tokens", scores.len(), tokens.len())));
    }
    let mut ids_by_score: Vec<usize> = (0..tokens.len()).collect();
    ids_by_score.sort_by(|&id, &other| scores[other].total_cmp(&scores[id]));

    let ids = ids_by_token(tokens);
    let mut merges = Vec::new();
    for token in ids_by_score.into_iter().map(|id| tokens[id]).filter(|token| token.len() <= MAX_MERGED_TOKEN_BYTES) {
        let splits = token.char_indices().skip(1).map(|(position, _)| token.split_at(position));
        let known_splits = splits.filter(|(left, right)| ids.contains_key(*left) && ids.contains_key(*right));
        merges.extend(known_splits.map(|(left, right)| (left.to_owned(), right.to_owned())));
    }
    let model = BPE::builder().vocab_and_merges(ids, merges).byte_fallback(true).build().map_err(Error::input)?;

    let mut normalizers = vec![replace_step(" ", SPACE_MARKER)];
    let mut decoders = marked_space_decoders();
    if metadata.values.get_bool("tokenizer.ggml.add_space_prefix").unwrap_or(true) {
        normalizers.push(json!({"type": "Prepend", "prepend": SPACE_MARKER}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    Ok(Pipeline {
        model: model.into(),
        normalizer: json!({"type": "Sequence", "normalizers": normalizers}),
        pre_tokenizer: Value::Null,
        decoder: json!({"type": "Sequence", "decoders": decoders}),
        adds_bos: true,
    })
}

/// Gemma 4 spells its tokens as SentencePiece does, but lists its merges.
fn gemma4(metadata: &GgufMetadata, tokens: &[&str]) -> Result<Pipeline> {
    let model = bpe_with_listed_merges(metadata, tokens)?.byte_fallback(true).build().map_err(Error::input)?;
    Ok(Pipeline {
        model: model.into(),
        normalizer: replace_step(" ", SPACE_MARKER),
        pre_tokenizer: split_step(r"\n+"),
        decoder: json!({"type": "Sequence", "decoders": marked_space_decoders()}),
        adds_bos: true,
    })
}

/// A GGUF file marks the tokens that start a word, where WordPiece marks those that continue one.
fn wordpiece(metadata: &GgufMetadata, tokens: &[&str]) -> Result<Pipeline> {
    let respell = |token: &str| match token.strip_prefix(SPACE_MARKER) {
        Some(word_start) => word_start.to_owned(),
        None if token.starts_with('[') && token.ends_with(']') => token.to_owned(),
        None => format!("##{token}"),
    };
    let ids: AHashMap<String, u32> = tokens.iter().copied().map(respell).zip(0..).collect();
    let lowercase = metadata.values.get_bool("tokenizer.ggml.normalizer.lowercase").unwrap_or(true);
    let strip_accents = metadata.values.get_bool("tokenizer.ggml.normalizer.strip_accents").unwrap_or(lowercase);
    Ok(Pipeline {
        model: WordPiece::builder().vocab(ids).build().map_err(Error::input)?.into(),
        normalizer: json!({
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": true,
            "strip_accents": strip_accents,
            "lowercase": lowercase,
        }),
        pre_tokenizer: json!({"type": "BertPreTokenizer"}),
        decoder: json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
        adds_bos: true,
    })
}

fn ids_by_token(tokens: &[&str]) -> AHashMap<String, u32> {
    tokens.iter().map(|&token| token.to_owned()).zip(0..).collect()
}

fn bpe_with_listed_merges(metadata: &GgufMetadata, tokens: &[&str]) -> Result<BpeBuilder> {
    let ids = ids_by_token(tokens);
    let mut merges = Vec::new();
    for merge in metadata.list("tokenizer.ggml.merges", |merge| merge.as_str())? {
        // The left part may itself be a space.
        let separator = merge.match_indices(' ').find(|&(position, _)| position > 0);
        let parts = separator.map(|(position, _)| [&merge[..position], &merge[position + 1..]]);
        match parts {
            Some(parts @ [left, right])
                if [left, right, &parts.concat()].iter().all(|&part| ids.contains_key(part)) =>
            {
                merges.push((left.to_owned(), right.to_owned()));
            }
            _ => return Err(Error::input(format!("its merge `{}` is not of its tokens", quoted_part(merge)))),
        }
    }
    Ok(BPE::builder().vocab_and_merges(ids, merges))
}

fn split_step(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn replace_step(old: &str, new: &str) -> Value {
    json!({"type": "Replace", "pattern": {"String": old}, "content": new})
}

fn marked_space_decoders() -> Vec<Value> {
    vec![replace_step(SPACE_MARKER, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})]
}
