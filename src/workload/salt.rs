//! Makes generated prompts new to a server that may have cached them.
//!
//! A prefix cache is of no use beyond the first token that differs, so only the first few tokens of a prompt are
//! replaced. Each new token follows from the salt and from the old tokens up to its place. So prompts that shared a prefix
//! still share one of that length, and every prompt keeps its length.

use std::{ops::Range, sync::Arc};

use super::{
    Entry, Population,
    compose::{Frame, Words},
};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::Prompt,
    spec::Settings,
    text::Tokenizer,
};

/// Even with an alphabet of 62 letters, two salts give the same start less than once in a billion times.
const SALTED_TOKENS: usize = 6;
/// A cut may change how the text after it is tokenized. Then one token more is replaced, up to this many.
const MOST_SALTED_TOKENS: usize = 48;
/// How much text is tokenized for each token that is needed.
const BYTES_PER_TOKEN: usize = 24;
/// Stands for a user's text, to find where a chat template puts it.
const MARKER: &str = "inferlabmarker";

pub(crate) struct Salter {
    words: Arc<Words>,
    /// Whether the prompts are made of those words and nothing else, so that no tokenizer is needed to count them.
    is_plain: bool,
    /// The bytes of a chat template before and after the generated text.
    template_head: usize,
    template_tail: usize,
}

impl Salter {
    pub fn new(spec: &Settings, population: &Population, tokenizer: &Tokenizer) -> Result<Self> {
        let frame = Frame::new(tokenizer, spec.text_kind())?;
        let framed = frame.prompt(MARKER.into())?;
        let (head, tail) = match &framed {
            Prompt::Text(text) => text.split_once(MARKER).unwrap_or_default(),
            Prompt::Chat(_) => ("", ""),
        };
        let words = population.words.clone().map_or_else(|| Words::new(tokenizer).map(Arc::new), Ok)?;
        let is_plain = population.words.is_some() && !frame.is_rendered();
        Ok(Self { words, is_plain, template_head: head.len(), template_tail: tail.len() })
    }

    /// A generated entry with its prompt salted.
    pub fn apply(&self, entry: &Entry, salt: u64, tokenizer: &Tokenizer) -> Result<Entry> {
        let mut salted = entry.clone();
        let done = match &mut salted.prompt {
            Prompt::Text(text) => {
                let own = self.template_head..text.len().saturating_sub(self.template_tail);
                self.replace_start(text, own, salt, tokenizer)?
            }
            Prompt::Chat(messages) => {
                let mut text = messages[0].text().into_owned();
                let own = 0..text.len();
                let done = self.replace_start(&mut text, own, salt, tokenizer)?;
                messages[0].content = text.into();
                done
            }
        };
        done.then_some(salted).ok_or_else(|| {
            Error::input(format!("{} cannot be salted without changing its length", entry.label()))
                .fix("use longer prompts or another `tokenizer`, or send them as they are with `cache: uncontrolled`")
        })
    }

    /// Replaces the first tokens of the part `own` of `text`. False if every way to do so changes the token count.
    fn replace_start(&self, text: &mut String, own: Range<usize>, salt: u64, tokenizer: &Tokenizer) -> Result<bool> {
        let Some(content) = text.get(own.clone()) else { return Ok(false) };
        if self.is_plain
            && let Some(pieces) = self.words.first_pieces(content, SALTED_TOKENS)
        {
            text.replace_range(..self.words.spell(&pieces).len(), &self.new_start(&pieces, pieces.len(), salt));
            return Ok(true);
        }
        for wanted in SALTED_TOKENS..=MOST_SALTED_TOKENS {
            let window = &content[..content.ceil_char_boundary((wanted + 2) * BYTES_PER_TOKEN)];
            let tokens = tokenizer.locate(window)?;
            let cut = tokens.get(wanted).map_or(window.len(), |&(_, start)| window[..start].trim_end().len());
            let old_ids: Vec<u32> = tokens.iter().take(wanted).map(|&(id, _)| id).collect();
            let before = &text[..own.start];
            let length = tokenizer.count(&[before, window].concat())?;
            // Inside a template, the old start may have a token more or less than it has alone.
            for count in [old_ids.len(), old_ids.len().saturating_sub(1), old_ids.len() + 1] {
                let start = self.new_start(&old_ids, count, salt.wrapping_add(wanted as u64));
                if count > 0 && tokenizer.count(&[before, &start, &window[cut..]].concat())? == length {
                    text.replace_range(own.start..own.start + cut, &start);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn new_start(&self, old_ids: &[u32], count: usize, salt: u64) -> String {
        let old_ids: Vec<u64> = old_ids.iter().map(|&id| id.into()).collect();
        let piece = |place: usize| {
            // Adding the old token to a draw that does not depend on it keeps different tokens different.
            let draw = RandomStream::new(salt, "salt", &old_ids[..place]).next_u64() >> 1;
            self.words.numbered(place, draw + old_ids.get(place).copied().unwrap_or(0))
        };
        self.words.spell(&(0..count).map(piece).collect::<Vec<_>>())
    }
}
