//! Salts generated prompts, so that they are new to a server that may have cached them.
//!
//! A prefix cache is of no use beyond the first token that differs, so only the first few tokens of a prompt are
//! replaced. Each new token depends on the salt and on the old tokens up to its position. So prompts that shared a
//! prefix still share one of the same length, and every prompt keeps its length.

use std::{ops::Range, sync::Arc};

use super::{
    compose::{PromptWrapper, WordList},
    entry::Entry,
    population::Population,
};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::Prompt,
    spec::Settings,
    text::Tokenizer,
};

/// The number of tokens to replace. Even with an alphabet of 62 letters, two salts then give the same tokens less than
/// once in a billion times.
const SALTED_TOKENS: usize = 6;
/// A replacement may change how the text after it is tokenized. One more token is then replaced, up to this many.
const MAX_SALTED_TOKENS: usize = 48;
/// How many bytes of the prompt are tokenized for each token that is needed.
const WINDOW_BYTES_PER_TOKEN: usize = 24;
/// A stand-in for the user's text, which shows where a chat template puts that text.
const CONTENT_MARKER: &str = "inferlabmarker";

/// Replaces the first tokens of generated prompts.
pub(crate) struct Salter {
    word_list: Arc<WordList>,
    /// Whether the prompts consist only of words from the list, so that counting their tokens needs no tokenizer.
    prompts_are_only_words: bool,
    /// The bytes that the chat template puts before the generated text.
    template_prefix_bytes: usize,
    /// The bytes that the chat template puts after the generated text.
    template_suffix_bytes: usize,
}

/// An edit of a prompt's text.
struct TextReplacement {
    bytes: Range<usize>,
    new_text: String,
}

impl Salter {
    pub fn new(spec: &Settings, population: &Population, tokenizer: &Tokenizer) -> Result<Self> {
        let wrapper = PromptWrapper::new(tokenizer, spec.text_prompt_kind())?;
        let sample = wrapper.wrap(CONTENT_MARKER.into())?;
        let (template_prefix, template_suffix) = match &sample {
            Prompt::Text(text) => text.split_once(CONTENT_MARKER).unwrap_or_default(),
            Prompt::Chat(_) | Prompt::Batch(_) => ("", ""),
        };
        let word_list = match &population.word_list {
            Some(word_list) => Arc::clone(word_list),
            None => Arc::new(WordList::new(tokenizer)?),
        };
        Ok(Self {
            word_list,
            prompts_are_only_words: population.word_list.is_some() && !wrapper.renders_template(),
            template_prefix_bytes: template_prefix.len(),
            template_suffix_bytes: template_suffix.len(),
        })
    }

    /// Returns a copy of a generated entry with its prompt salted.
    pub fn apply(&self, entry: &Entry, salt: u64, tokenizer: &Tokenizer) -> Result<Entry> {
        let salt_text = |text: &mut String, generated: Range<usize>| -> Result<()> {
            let Some(replacement) = self.find_replacement(text, generated, salt, tokenizer)? else {
                return Err(Error::input(format!("{} cannot be salted without changing its length", entry.label()))
                    .fix("use longer prompts or another `tokenizer`, or send them as they are with `cache: uncontrolled`"));
            };
            text.replace_range(replacement.bytes, &replacement.new_text);
            Ok(())
        };

        let mut salted = entry.clone();
        match &mut salted.prompt {
            Prompt::Text(text) => {
                let generated = self.template_prefix_bytes..text.len().saturating_sub(self.template_suffix_bytes);
                salt_text(text, generated)?;
            }
            Prompt::Chat(messages) => {
                let mut text = messages[0].text().into_owned();
                let generated = 0..text.len();
                salt_text(&mut text, generated)?;
                messages[0].content = text.into();
            }
            Prompt::Batch(batch) => {
                for text in batch.query.iter_mut().chain(&mut batch.inputs) {
                    let generated = 0..text.len();
                    salt_text(text, generated)?;
                }
            }
        }
        Ok(salted)
    }

    /// Finds new first tokens for the `generated` bytes of `text`. Returns `None` if every try changes the token count.
    fn find_replacement(
        &self,
        text: &str,
        generated: Range<usize>,
        salt: u64,
        tokenizer: &Tokenizer,
    ) -> Result<Option<TextReplacement>> {
        let Some(content) = text.get(generated.clone()) else { return Ok(None) };
        if self.prompts_are_only_words
            && let Some(old_words) = self.word_list.leading_words(content, SALTED_TOKENS)
        {
            let bytes = 0..self.word_list.join(&old_words).len();
            return Ok(Some(TextReplacement { bytes, new_text: self.salted_words(&old_words, old_words.len(), salt) }));
        }

        let template_prefix = &text[..generated.start];
        for replaced_tokens in SALTED_TOKENS..=MAX_SALTED_TOKENS {
            let window = &content[..content.ceil_char_boundary((replaced_tokens + 2) * WINDOW_BYTES_PER_TOKEN)];
            let tokens = tokenizer.encode_with_offsets(window)?;
            let replaced_bytes = match tokens.get(replaced_tokens) {
                Some(token) => window[..token.offset].trim_end().len(),
                None => window.len(),
            };
            let old_ids: Vec<u32> = tokens.iter().take(replaced_tokens).map(|token| token.id).collect();
            let old_length = tokenizer.count_tokens(&[template_prefix, window].concat())?;

            // Inside a template, the replaced text may have one token more or less than it has alone.
            for word_count in [old_ids.len(), old_ids.len().saturating_sub(1), old_ids.len() + 1] {
                if word_count == 0 {
                    continue;
                }
                let new_text = self.salted_words(&old_ids, word_count, salt.wrapping_add(replaced_tokens as u64));
                let new_length =
                    tokenizer.count_tokens(&[template_prefix, &new_text, &window[replaced_bytes..]].concat())?;
                if new_length == old_length {
                    let bytes = generated.start..generated.start + replaced_bytes;
                    return Ok(Some(TextReplacement { bytes, new_text }));
                }
            }
        }
        Ok(None)
    }

    /// Returns a text of `count` words, each of which depends on the salt and on the `old_ids` up to its position.
    fn salted_words(&self, old_ids: &[u32], count: usize, salt: u64) -> String {
        let old_ids: Vec<u64> = old_ids.iter().map(|&id| id.into()).collect();
        let mut words = Vec::with_capacity(count);
        for position in 0..count {
            // The draw does not depend on the old token, so adding that token keeps different tokens different.
            let draw = RandomStream::new(salt, "salt", &old_ids[..position]).next_u64() >> 1;
            let old_id = old_ids.get(position).copied().unwrap_or(0);
            words.push(self.word_list.word_for_number(position, draw + old_id));
        }
        self.word_list.join(&words)
    }
}
