//! One interface to all kinds of tokenizer, together with the model's chat template.

use std::fmt::Display;

use super::{
    estimate::estimate_tokens,
    server_tokenizer::ServerTokenizer,
    template::{ChatTemplate, TemplateDate, TemplateVariables},
    token_bytes,
    world::WorldTokenizer,
};
use crate::{
    error::{Error, Result},
    request::{Message, Prompt},
};

/// Converts between text and token ids, and renders conversations.
pub(crate) struct Tokenizer {
    pub(super) backend: TokenizerBackend,
    pub(super) template: Option<ChatTemplate>,
    /// The id of the `eos_token` in the tokenizer's config. For a fine-tuned model it may differ from the id in the
    /// model's `config.json`.
    pub eos_token_id: Option<u32>,
    /// A location that opens this tokenizer again.
    pub name: String,
    /// The digest of the tokenizer's file, if it has one.
    pub sha256: Option<String>,
}

pub(super) enum TokenizerBackend {
    /// Each byte is a token, whose id is the byte's value.
    Bytes,
    /// A `tokenizer.json`, or the tokenizer in a GGUF file.
    HuggingFace(Box<tokenizers::Tokenizer>),
    /// RWKV's World vocabulary.
    World(WorldTokenizer),
    /// A server's tokenize route, which gives only ids, and never adds special tokens.
    Server(ServerTokenizer),
    /// There are no ids, and counts are estimates.
    Approximate { tokens_per_word: f64 },
}

/// Whether encoding adds the tokenizer's special tokens, such as BOS, around the text.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SpecialTokens {
    Add,
    Omit,
}

/// A token, and where it is in the text that was encoded.
#[derive(Clone, Copy)]
pub(crate) struct TokenOffset {
    pub id: u32,
    /// The byte offset at which the token starts.
    pub offset: usize,
}

// The tokenizers that have no vocabulary here.
impl Tokenizer {
    /// Returns whether the vocabulary is on this machine, so that any text can be counted exactly and at any time.
    pub fn has_vocabulary(&self) -> bool {
        !matches!(self.backend, TokenizerBackend::Server(_) | TokenizerBackend::Approximate { .. })
    }

    /// Returns the tokens that a short common word is taken to have, if the tokenizer only estimates.
    pub fn estimated_tokens_per_word(&self) -> Option<f64> {
        let TokenizerBackend::Approximate { tokens_per_word } = self.backend else { return None };
        Some(tokens_per_word)
    }

    /// Lets a server count these texts together, before they are asked for one by one. Other tokenizers do nothing.
    pub fn prefetch<T: AsRef<str>>(&self, texts: impl Iterator<Item = T>) -> Result<()> {
        let TokenizerBackend::Server(server) = &self.backend else { return Ok(()) };
        let texts: Vec<T> = texts.collect();
        server.prefetch(&texts.iter().map(T::as_ref).collect::<Vec<_>>())
    }

    /// Ends the use of a server's route. Encoding a text is an error from then on.
    pub fn disconnect(&self) {
        if let TokenizerBackend::Server(server) = &self.backend {
            server.disconnect();
        }
    }
}

// Encoding and decoding.
impl Tokenizer {
    /// Returns the token ids of `text`. A server adds the special tokens on its completions route.
    pub fn encode(&self, text: &str, special_tokens: SpecialTokens) -> Result<Vec<u32>> {
        match &self.backend {
            TokenizerBackend::Bytes => Ok(text.bytes().map(u32::from).collect()),
            TokenizerBackend::World(_) => {
                Ok(self.encode_with_offsets(text)?.into_iter().map(|token| token.id).collect())
            }
            TokenizerBackend::HuggingFace(inner) => {
                let add_special_tokens = special_tokens == SpecialTokens::Add;
                let encoding = inner.encode_fast(text, add_special_tokens).map_err(|error| self.encode_error(error))?;
                Ok(encoding.get_ids().to_vec())
            }
            TokenizerBackend::Server(server) => server.encode(text),
            TokenizerBackend::Approximate { .. } => Err(self.encode_error("it has no vocabulary")),
        }
    }

    /// Encodes a completions prompt with special tokens, unless it is a rendered chat that already starts with BOS.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let with_special = self.encode(text, SpecialTokens::Add)?;
        let may_have_double_bos = matches!(with_special[..], [first, second, ..] if first == second);
        if may_have_double_bos {
            let plain = self.encode(text, SpecialTokens::Omit)?;
            if with_special[1..].starts_with(&plain) {
                return Ok(plain);
            }
        }
        Ok(with_special)
    }

    /// Encodes `text` without special tokens, and returns each id with the byte offset at which its token starts.
    ///
    /// The tokens that make up one character all have the offset of that character.
    pub fn encode_with_offsets(&self, text: &str) -> Result<Vec<TokenOffset>> {
        let align = |(id, offset): (u32, usize)| TokenOffset { id, offset: text.floor_char_boundary(offset) };
        match &self.backend {
            TokenizerBackend::Bytes => Ok(text.bytes().map(u32::from).zip(0..text.len()).map(align).collect()),
            TokenizerBackend::World(world) => match world.tokenize(text) {
                Ok(tokens) => Ok(tokens.into_iter().map(align).collect()),
                Err(byte) => Err(self.encode_error(format!("no token has byte {byte:#04x}"))),
            },
            TokenizerBackend::HuggingFace(inner) => {
                let encoding = inner.encode(text, false).map_err(|error| self.encode_error(error))?;
                let starts = encoding.get_offsets().iter().map(|&(start, _)| start);
                Ok(encoding.get_ids().iter().copied().zip(starts).map(align).collect())
            }
            TokenizerBackend::Server(_) | TokenizerBackend::Approximate { .. } => {
                Err(self.encode_error("it does not know where tokens start"))
            }
        }
    }

    fn encode_error(&self, cause: impl Display) -> Error {
        Error::input(format!("tokenizer {} cannot encode the text: {cause}", self.name))
            .fix("use the model's own tokenizer")
    }

    /// Returns the number of tokens in `text`, without special tokens.
    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        match self.estimated_tokens_per_word() {
            Some(tokens_per_word) => Ok(estimate_tokens(text, tokens_per_word)),
            None => Ok(self.encode(text, SpecialTokens::Omit)?.len()),
        }
    }

    /// Returns the part of `text` that its first `tokens` tokens cover.
    pub fn prefix_with_tokens<'a>(&self, text: &'a str, tokens: usize) -> Result<&'a str> {
        if self.has_vocabulary() {
            let end = self.encode_with_offsets(text)?.get(tokens).map_or(text.len(), |token| token.offset);
            return Ok(&text[..end]);
        }
        // Half a word may have more tokens than the whole, so the search tries only the ends of words.
        let spaces = text.match_indices(char::is_whitespace).map(|(position, _)| position);
        let mut word_ends: Vec<usize> = spaces.chain([text.len()]).collect();
        if word_ends.len() < tokens / 4 {
            // The script has no spaces between its words.
            word_ends = text.char_indices().map(|(position, character)| position + character.len_utf8()).collect();
        }
        let mut candidates = &word_ends[..];
        let mut prefix = "";
        while !candidates.is_empty() {
            let middle = candidates.len() / 2;
            let candidate = &text[..candidates[middle]];
            if self.count_tokens(candidate)? <= tokens {
                prefix = candidate;
                candidates = &candidates[middle + 1..];
            } else {
                candidates = &candidates[..middle];
            }
        }
        Ok(prefix)
    }

    /// Returns the number of tokens in a prompt's text, or in the contents of its messages without the chat template.
    pub fn count_prompt_tokens(&self, prompt: &Prompt) -> Result<usize> {
        match prompt {
            Prompt::Text(text) => self.count_tokens(text),
            Prompt::Chat(messages) => messages.iter().map(|message| self.count_tokens(&message.text())).sum(),
            Prompt::Batch(batch) => batch.texts().map(|text| self.count_tokens(text)).sum(),
        }
    }

    /// Returns a suffix of `text` that certainly has more than `tokens` tokens, or else all of `text`.
    ///
    /// Tokenizing takes over a hundred bytes of memory for each byte of text, so this counts one chunk at a time.
    pub fn suffix_longer_than<'a>(&self, text: &'a str, tokens: usize) -> Result<&'a str> {
        const CHUNK_BYTES: usize = 16 << 10;
        /// A cut between chunks may split a token into several, but not into this many.
        const MAX_EXTRA_TOKENS_PER_CUT: usize = 32;

        if text.len() <= tokens {
            return Ok(text);
        }
        let mut suffix_start = text.len();
        let mut min_suffix_tokens = 0;
        while suffix_start > CHUNK_BYTES {
            let chunk_start = text.floor_char_boundary(suffix_start - CHUNK_BYTES);
            let chunk_tokens = self.count_tokens(&text[chunk_start..suffix_start])?;
            min_suffix_tokens += chunk_tokens.saturating_sub(MAX_EXTRA_TOKENS_PER_CUT);
            suffix_start = chunk_start;
            if min_suffix_tokens > tokens {
                return Ok(&text[suffix_start..]);
            }
        }
        Ok(text)
    }

    /// Returns the text of `ids`. Special and unknown ids give no text, and incomplete characters become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = match &self.backend {
            TokenizerBackend::Bytes => ids.iter().filter_map(|&id| u8::try_from(id).ok()).collect(),
            TokenizerBackend::World(world) => {
                ids.iter().filter_map(|&id| world.tokens.get(id as usize)).flatten().copied().collect()
            }
            // None of the library's decoders fails on ids that it was able to look up.
            TokenizerBackend::HuggingFace(inner) => return inner.decode(ids, true).unwrap_or_default(),
            TokenizerBackend::Server(_) | TokenizerBackend::Approximate { .. } => Vec::new(),
        };
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Returns the text of `ids`, in which special tokens are spelled out.
    pub fn decode_with_special_tokens(&self, ids: &[u32]) -> String {
        let TokenizerBackend::HuggingFace(inner) = &self.backend else { return self.decode(ids) };
        inner.decode(ids, false).unwrap_or_default()
    }
}

// The vocabulary.
impl Tokenizer {
    /// Returns the id of the special token that the tokenizer puts in front of every prompt, if there is one.
    pub fn bos_token_id(&self) -> Option<u32> {
        if !self.has_vocabulary() {
            return None;
        }
        let with_special = self.encode("a", SpecialTokens::Add).ok()?;
        let plain = self.encode("a", SpecialTokens::Omit).ok()?;
        if with_special.first() == plain.first() {
            return None;
        }
        with_special.first().copied()
    }

    /// Returns the BOS token as a chat template writes it.
    pub fn bos_token_text(&self) -> Option<String> {
        let text = self.id_to_token(self.bos_token_id()?);
        (!text.is_empty()).then_some(text)
    }

    /// Returns the added tokens, which are matched in the text before the rest of it is tokenized.
    pub fn added_tokens(&self) -> Vec<String> {
        let TokenizerBackend::HuggingFace(inner) = &self.backend else { return Vec::new() };
        inner.get_added_tokens_decoder().into_values().map(|token| token.content).collect()
    }

    /// Returns a token as `tokenizer.json` writes it, or an empty string if there is no such token or file.
    pub fn id_to_token(&self, id: u32) -> String {
        let TokenizerBackend::HuggingFace(inner) = &self.backend else { return String::new() };
        inner.id_to_token(id).unwrap_or_default()
    }

    /// Returns, for each id below `count`, the bytes that the token adds to a text.
    pub fn token_bytes(&self, count: usize) -> Vec<Vec<u8>> {
        match &self.backend {
            TokenizerBackend::Bytes => (0..=u8::MAX).take(count).map(|byte| vec![byte]).collect(),
            TokenizerBackend::World(world) => world.tokens.iter().take(count).cloned().collect(),
            TokenizerBackend::HuggingFace(inner) => token_bytes::list(inner, count),
            TokenizerBackend::Server(_) | TokenizerBackend::Approximate { .. } => Vec::new(),
        }
    }

    /// Returns the vocabulary without its added tokens, in order of id and written as in a `tokenizer.json`.
    ///
    /// The list is empty for a tokenizer without a file.
    pub fn vocabulary(&self) -> Vec<(u32, String)> {
        match &self.backend {
            TokenizerBackend::Bytes | TokenizerBackend::Server(_) | TokenizerBackend::Approximate { .. } => Vec::new(),
            TokenizerBackend::World(world) => {
                // Byte-level BPE writes a space as `Ġ`.
                let tokens = world.tokens.iter().map(|bytes| String::from_utf8_lossy(bytes).replace(' ', "Ġ"));
                (0..).zip(tokens).collect()
            }
            TokenizerBackend::HuggingFace(inner) => {
                let added = inner.get_added_tokens_decoder();
                let mut tokens: Vec<_> = inner.get_vocab(false).into_iter().map(|(text, id)| (id, text)).collect();
                tokens.retain(|(id, _)| !added.contains_key(id));
                tokens.sort_unstable();
                tokens
            }
        }
    }
}

// The chat template.
impl Tokenizer {
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// Returns the chat template in Jinja, unless it is a built-in one or does not compile.
    pub fn chat_template_source(&self) -> Option<String> {
        self.template.as_ref()?.source()
    }

    /// Returns the text that ends the assistant's turn, if the chat format has no token for that.
    pub fn end_of_turn(&self) -> Option<&str> {
        self.template.as_ref()?.end_of_turn
    }

    /// Renders a conversation as the model expects it, ending where the assistant's reply begins.
    pub fn apply_chat_template(&self, messages: &[Message], date: TemplateDate) -> Result<String> {
        self.apply_chat_template_with(messages, date, &TemplateVariables::new())
    }

    /// Renders a conversation with additional template variables, such as `tools`.
    pub fn apply_chat_template_with(
        &self,
        messages: &[Message],
        date: TemplateDate,
        variables: &TemplateVariables,
    ) -> Result<String> {
        let template = self.template.as_ref().ok_or_else(|| {
            let fix = if self.has_vocabulary() {
                "use a plain-text prompt, or an instruction-tuned model or a tokenizer that has a template"
            } else {
                "use `prompt: server_chat` or `flat`, or set `tokenizer` to the model's hub id, folder or .gguf file"
            };
            Error::input(format!("tokenizer {} has no chat template", self.name)).fix(fix)
        })?;
        template.render(messages, date, variables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{assets::ModelFolder, testing};

    #[test]
    fn the_bytes_of_tokens_join_to_their_text() {
        let tokenizer = testing::sentencepiece_tokenizer();
        let text = "ab 東京\n🙂 cd";
        let bytes_by_id = tokenizer.token_bytes(1000);
        let ids = tokenizer.encode(text, SpecialTokens::Add).unwrap();
        let joined: Vec<u8> = ids.iter().flat_map(|&id| bytes_by_id[id as usize].clone()).collect();
        assert_eq!(joined, format!(" {text}").as_bytes());
    }

    #[test]
    fn a_suffix_has_the_last_tokens_of_the_whole_text() {
        let tokenizer = testing::sentencepiece_tokenizer();
        let text = "ab 東京 cd ".repeat(8000);
        let whole = tokenizer.encode(&text, SpecialTokens::Omit).unwrap();
        let suffix = tokenizer.encode(tokenizer.suffix_longer_than(&text, 100).unwrap(), SpecialTokens::Omit).unwrap();
        assert!(suffix.len() < whole.len() / 4);
        assert_eq!(suffix[suffix.len() - 100..], whole[whole.len() - 100..]);
        assert_eq!(tokenizer.suffix_longer_than(&text, whole.len()).unwrap().len(), text.len());
    }

    #[test]
    fn an_older_folder_has_its_template_and_special_tokens_in_separate_files() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("special_tokens_map.json", r#"{"eos_token": {"content": "<s>"}}"#);
        write("chat_template.json", r#"{"chat_template": "a{{ eos_token }}"}"#);

        let without_template = Tokenizer { template: None, ..testing::sentencepiece_tokenizer() };
        let tokenizer =
            without_template.with_fallback_template_from(&ModelFolder::Local(folder.path().into()), &()).unwrap();
        assert_eq!(tokenizer.apply_chat_template(&[], TemplateDate::Fixed).unwrap(), "a<s>");
        assert_eq!(tokenizer.eos_token_id, Some(0));
    }

    #[test]
    fn a_prompt_gets_one_bos_token_whether_or_not_it_starts_with_one() {
        let tokenizer = testing::sentencepiece_tokenizer();
        let bos_count = |text| tokenizer.encode_prompt(text).unwrap().iter().filter(|&&id| id == 0).count();
        assert_eq!(bos_count("ab cd"), 1);
        assert_eq!(bos_count("<s>ab cd"), 1);
        assert_eq!(tokenizer.count_tokens("ab cd").unwrap(), 2);
    }
}
