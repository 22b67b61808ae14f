//! Assembles a GGUF file's tokenizer from its model, its special tokens and its chat template.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::models::Pipeline;
use crate::{
    assets::GgufMetadata,
    error::{Error, Result},
    text::{
        template::ChatTemplate,
        tokenizer_files::{TemplateSource, TokenizerConfig},
    },
};

// These are the values of `tokenizer.ggml.token_type` for the tokens that are found in a text before it is split.
const UNKNOWN_TOKEN: i64 = 2;
const CONTROL_TOKEN: i64 = 3;
const USER_DEFINED_TOKEN: i64 = 4;
/// llama.cpp takes these end tokens for control tokens, whatever type the file gives them.
const END_TOKENS: [&str; 7] =
    ["</s>", "<eos>", "<end_of_turn>", "<|end|>", "<|endoftext|>", "<|eot_id|>", "<|im_end|>"];

/// The names by which a chat template knows the special tokens, and those that they have in the metadata.
const TEMPLATE_TOKENS: [(&str, &str); 4] =
    [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];

/// The tokenizer in the metadata of a GGUF file.
pub(in crate::text) struct GgufTokenizer {
    pub inner: tokenizers::Tokenizer,
    pub template: Option<ChatTemplate>,
    pub eos_token_id: Option<u32>,
}

impl GgufTokenizer {
    /// Builds the tokenizer. `path` is the file that errors name.
    pub fn new(metadata: &GgufMetadata, path: &Path) -> Result<Self> {
        let build = || {
            let tokens = metadata.list("tokenizer.ggml.tokens", |token| token.as_str())?;
            let vocabulary = Vocabulary { metadata, tokens };
            Ok(Self {
                inner: vocabulary.tokenizer()?,
                template: vocabulary.chat_template(path),
                eos_token_id: vocabulary.special_token("eos").map(|token| token.id),
            })
        };
        build().map_err(|error: Error| {
            let place = format!("the tokenizer in {} cannot be used", path.display());
            error.at(place).fix("use `tokenizer: server`, or the model's tokenizer.json")
        })
    }

    /// Returns the chat template, even of a file whose vocabulary is missing or cannot be used.
    pub fn template_only(metadata: &GgufMetadata, path: &Path) -> Option<ChatTemplate> {
        let tokens = metadata.list("tokenizer.ggml.tokens", |token| token.as_str()).unwrap_or_default();
        Vocabulary { metadata, tokens }.chat_template(path)
    }
}

struct Vocabulary<'a> {
    metadata: &'a GgufMetadata,
    /// The text of each token, by id.
    tokens: Vec<&'a str>,
}

struct SpecialToken<'a> {
    id: u32,
    text: &'a str,
}

impl Vocabulary<'_> {
    fn tokenizer(&self) -> Result<tokenizers::Tokenizer> {
        let pipeline = Pipeline::new(self.metadata, &self.tokens)?;
        let adds_bos = self.metadata.values.get_bool("tokenizer.ggml.add_bos_token").unwrap_or(pipeline.adds_bos);
        let bos_token = self.special_token("bos").filter(|_| adds_bos);

        let mut tokenizer = tokenizers::Tokenizer::new(pipeline.model);
        tokenizer.with_normalizer(parse_step::<NormalizerWrapper>(pipeline.normalizer)?).map_err(Error::input)?;
        tokenizer.with_pre_tokenizer(parse_step::<PreTokenizerWrapper>(pipeline.pre_tokenizer)?);
        tokenizer.with_decoder(parse_step::<DecoderWrapper>(pipeline.decoder)?);
        tokenizer.with_post_processor(parse_step::<PostProcessorWrapper>(bos_token.map_or(Value::Null, prepend_step))?);
        tokenizer.add_tokens(self.added_tokens()?).map_err(Error::input)?;
        Ok(tokenizer)
    }

    fn special_token(&self, name: &str) -> Option<SpecialToken<'_>> {
        let id = u32::try_from(self.metadata.values.get_u64(&format!("tokenizer.ggml.{name}_token_id"))?).ok()?;
        Some(SpecialToken { id, text: self.tokens.get(id as usize)? })
    }

    fn added_tokens(&self) -> Result<Vec<AddedToken>> {
        let types = self.metadata.list("tokenizer.ggml.token_type", |token_type| token_type.as_i64())?;
        // Phi-3's special tokens take up the spaces after them. The format has no key for that.
        let model_name = self.metadata.values.get_string("general.name").unwrap_or_default().to_lowercase();
        let is_phi3 = model_name.contains("phi-3") || model_name.contains("phi3");

        let mut added = Vec::new();
        for (&text, token_type) in self.tokens.iter().zip(types) {
            if matches!(token_type, UNKNOWN_TOKEN | CONTROL_TOKEN | USER_DEFINED_TOKEN) || END_TOKENS.contains(&text) {
                let strips_spaces = is_phi3 && !matches!(text, "<unk>" | "<s>" | "<|endoftext|>");
                let is_special = token_type != USER_DEFINED_TOKEN;
                added.push(AddedToken::from(text, is_special).normalized(false).rstrip(strips_spaces));
            }
        }
        Ok(added)
    }

    fn chat_template(&self, path: &Path) -> Option<ChatTemplate> {
        let values = &self.metadata.values;
        let templates = json!([
            {"name": "default", "template": values.get_string("tokenizer.chat_template")},
            {"name": "tool_use", "template": values.get_string("tokenizer.chat_template.tool_use")},
        ]);
        let mut config = TokenizerConfig::default();
        for (variable, name) in TEMPLATE_TOKENS {
            if let Some(token) = self.special_token(name) {
                config.fields.insert(variable.into(), token.text.into());
            }
        }
        ChatTemplate::new(TemplateSource { templates, path: path.into() }, &config)
    }
}

/// Parses one step of a `tokenizer.json`, which is null if the tokenizer lacks it.
fn parse_step<T: DeserializeOwned>(step: Value) -> Result<Option<T>> {
    // Some steps borrow their strings, and so can be read only from text.
    serde_json::from_str(&step.to_string()).map_err(Error::input)
}

/// Returns the step that puts `token` in front of a prompt.
fn prepend_step(token: SpecialToken) -> Value {
    json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [],
        "special_tokens": {"bos": {"id": "bos", "ids": [token.id], "tokens": [token.text]}},
    })
}
