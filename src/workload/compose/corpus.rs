//! Cuts text of an exact token count from a corpus file.
//!
//! A position in the corpus is the index of one of its tokens.

use std::{collections::HashSet, iter};

use rayon::prelude::*;

use super::{prefix_permutation::PrefixPermutation, wrapper::PromptWrapper};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    random::RandomStream,
    spec::CorpusFile,
    text::{Tokenizer, file::FileSizeLimit},
    workload::common_prefix::common_prefix_length,
};

const FILE_LIMIT: FileSizeLimit = FileSizeLimit { bytes: 256 << 20, file_kind: "a corpus", fix: "use a part of it" };
/// The file is tokenized on all cores, in chunks of about this size.
const CHUNK_BYTES: usize = 1 << 16;
/// How many start positions are tried for one text.
const MAX_START_ATTEMPTS: usize = 400;
/// How many lengths are tried from one start position.
const MAX_LENGTH_ATTEMPTS: usize = 4;
/// How far a shared prefix is encoded beyond its longest length, to learn which token follows it.
const PREFIX_LOOKAHEAD_TOKENS: usize = 8;
/// With this many start positions for each prompt, few prompts start at the same one.
const POSITIONS_PER_PROMPT: usize = 20;

/// A text file and its tokens.
pub(in crate::workload) struct Corpus {
    name: String,
    pub sha256: String,
    text: String,
    tokens: Vec<CorpusToken>,
    /// The first position of each distinct token that starts a word, in ascending order.
    word_starts: Vec<usize>,
}

#[derive(Clone, Copy)]
struct CorpusToken {
    id: u32,
    /// The byte of the corpus at which the token starts.
    offset: u32,
}

/// The passage of a corpus that all shared prefixes are cut from. Each prefix is its first so many tokens.
pub(in crate::workload) struct CorpusPrefix {
    start: usize,
    /// The passage's tokens once it is wrapped. They go beyond the longest prefix, unless the corpus ends there.
    token_ids: Vec<u32>,
}

impl CorpusPrefix {
    /// Returns up to `count` of the first tokens of the wrapped passage.
    pub fn leading_ids(&self, count: usize) -> &[u32] {
        &self.token_ids[..count.min(self.token_ids.len())]
    }
}

/// A text that has exactly the requested number of tokens once it is wrapped, and those tokens.
struct ExactText {
    text: String,
    token_ids: Vec<u32>,
}

impl Corpus {
    /// Reads and tokenizes a corpus, which must have at least `min_tokens`.
    pub fn read(settings: &CorpusFile, tokenizer: &Tokenizer, min_tokens: usize) -> Result<Self> {
        let path = &settings.path;
        let name = path.display().to_string();
        FILE_LIMIT.check_metadata_size(path)?;
        let expected_sha256 = settings.expected_sha256.as_ref().map(|digest| &*digest.0);
        let sha256 = DataFile::local(path, expected_sha256)?.sha256()?;
        let text = FILE_LIMIT.read_text(path)?.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned();

        let tokens = tokenize_in_chunks(&text, tokenizer)?;
        if tokens.len() < min_tokens {
            let cause = format!("{name} has {} tokens, and the longest prompt needs {min_tokens}", tokens.len());
            return Err(Error::input(cause).fix("use a longer corpus, or shorter prompts"));
        }
        let word_starts = find_word_starts(&text, &tokens);
        Ok(Self { name, sha256, text, tokens, word_starts })
    }

    /// Returns one passage that has `prompt_tokens` once it is wrapped.
    ///
    /// Entries start at different positions, for as long as there are unused ones.
    pub fn text(
        &self,
        permutation: PrefixPermutation,
        stream: &mut RandomStream,
        prompt_tokens: usize,
        wrapper: &PromptWrapper,
    ) -> Result<String> {
        let length = prompt_tokens - wrapper.template_tokens;
        let preferred_start = permutation.first_digit(self.start_count(length));
        for start in self.starts_to_try(Some(preferred_start), length, stream) {
            if let Some(exact) = self.fit_length("", start, length, prompt_tokens, wrapper)? {
                return Ok(exact.text);
            }
        }
        Err(self.no_exact_cut_error(prompt_tokens))
    }

    /// Finds a passage that encodes to the same leading tokens when it is cut at any of these `lengths`.
    pub fn find_prefix(
        &self,
        lengths: &[usize],
        stream: &mut RandomStream,
        wrapper: &PromptWrapper,
    ) -> Result<CorpusPrefix> {
        let max_length = lengths.iter().copied().max().unwrap_or(0);
        for start in self.starts_to_try(None, max_length, stream) {
            let token_ids = wrapper.encode(self.passage(start, max_length + PREFIX_LOOKAHEAD_TOKENS))?;
            let prefix = CorpusPrefix { start, token_ids };
            if lengths.iter().all(|&length| self.can_cut_at(&prefix, length, wrapper)) {
                return Ok(prefix);
            }
        }
        Err(self.no_exact_cut_error(max_length))
    }

    /// Whether the first `length` tokens of `prefix` encode to those same tokens when they stand alone.
    fn can_cut_at(&self, prefix: &CorpusPrefix, length: usize, wrapper: &PromptWrapper) -> bool {
        if length == 0 {
            return true;
        }
        let Ok(token_ids) = wrapper.encode(self.passage(prefix.start, length)) else { return false };
        token_ids.len() == length + wrapper.template_tokens
            && common_prefix_length(&token_ids, &prefix.token_ids) >= wrapper.leading_tokens + length
    }

    /// Returns the first `length` tokens of `prefix`, as a text by itself.
    pub fn prefix_text(&self, prefix: &CorpusPrefix, length: usize, wrapper: &PromptWrapper) -> Result<String> {
        let text = self.passage(prefix.start, length);
        if wrapper.encode(text)?.len() != length + wrapper.template_tokens {
            return Err(self.no_exact_cut_error(length));
        }
        Ok(text.into())
    }

    /// Returns exactly `shared_tokens` of `prefix`, followed by another passage, with `prompt_tokens` once it is wrapped.
    ///
    /// Each entry's passage starts with a different word, for as long as there are unused ones.
    pub fn text_with_prefix(
        &self,
        prefix: &CorpusPrefix,
        shared_tokens: usize,
        permutation: PrefixPermutation,
        stream: &mut RandomStream,
        prompt_tokens: usize,
        wrapper: &PromptWrapper,
    ) -> Result<String> {
        let suffix_length = prompt_tokens - wrapper.template_tokens - shared_tokens;
        if suffix_length == 0 {
            return self.prefix_text(prefix, shared_tokens, wrapper);
        }

        let usable_words = self.word_starts.partition_point(|&start| start < self.start_count(suffix_length));
        let has_unused_word = (permutation.index as usize) < usable_words;
        let preferred_start = has_unused_word.then(|| self.word_starts[permutation.first_digit(usable_words)]);

        let shared_text = self.passage(prefix.start, shared_tokens);
        for start in self.starts_to_try(preferred_start, suffix_length, stream) {
            if let Some(exact) = self.fit_length(shared_text, start, suffix_length, prompt_tokens, wrapper)?
                && common_prefix_length(&exact.token_ids, &prefix.token_ids) == wrapper.leading_tokens + shared_tokens
            {
                return Ok(exact.text);
            }
        }
        Err(self.no_exact_cut_error(prompt_tokens))
    }

    /// Returns the text of `length` tokens from the position `start`.
    fn passage(&self, start: usize, length: usize) -> &str {
        let offset_of =
            |position: usize| self.tokens.get(position).map_or(self.text.len(), |token| token.offset as usize);
        self.text.get(offset_of(start)..offset_of(start + length)).unwrap_or("")
    }

    /// Appends a passage of about `length` tokens to `shared_text`, so that the result has exactly `prompt_tokens`.
    ///
    /// A passage may encode differently than it did within the whole file, so its length is corrected a few times.
    /// Returns `None` if that does not make it exact.
    fn fit_length(
        &self,
        shared_text: &str,
        start: usize,
        mut length: usize,
        prompt_tokens: usize,
        wrapper: &PromptWrapper,
    ) -> Result<Option<ExactText>> {
        for _ in 0..MAX_LENGTH_ATTEMPTS {
            let text = [shared_text, self.passage(start, length)].concat();
            let token_ids = wrapper.encode(&text)?;
            if token_ids.len() == prompt_tokens {
                return Ok(Some(ExactText { text, token_ids }));
            }
            length = (length + prompt_tokens).saturating_sub(token_ids.len());
        }
        Ok(None)
    }

    /// Yields the start positions to try for a passage of `length` tokens: the preferred one, and then random ones.
    fn starts_to_try(
        &self,
        preferred: Option<usize>,
        length: usize,
        stream: &mut RandomStream,
    ) -> impl Iterator<Item = usize> {
        let start_count = self.start_count(length) as u64;
        let random_starts = iter::repeat_with(move || stream.below(start_count) as usize);
        preferred.into_iter().chain(random_starts).take(MAX_START_ATTEMPTS)
    }

    /// Returns the number of positions at which a passage of `length` tokens can start.
    fn start_count(&self, length: usize) -> usize {
        self.tokens.len().saturating_sub(length) + 1
    }

    /// Returns the error for a corpus so short that its prompts share `shared_fraction` of their tokens by accident.
    pub fn too_short_error(&self, shared_fraction: f64, prompt_count: usize, max_prompt_tokens: usize) -> Error {
        let available = self.tokens.len();
        let needed = max_prompt_tokens + POSITIONS_PER_PROMPT * prompt_count;
        let cause = format!(
            "the corpus {} has {available} tokens, so {prompt_count} prompts would share {:.0}% of their tokens as prefixes by accident",
            self.name,
            100.0 * shared_fraction
        );
        let fix = if needed > available {
            format!("use a corpus of at least {needed} tokens, or fewer requests")
        } else {
            format!("use a corpus with at least {needed} tokens of text that does not repeat itself")
        };
        Error::input(cause).fix(fix)
    }

    fn no_exact_cut_error(&self, tokens: usize) -> Error {
        Error::input(format!("no cut of exactly {tokens} tokens was found in {}", self.name)).fix(
            "use a longer corpus; where characters take several tokens, share a fixed number of tokens and not a ratio",
        )
    }
}

/// Tokenizes a text on all cores. Each chunk ends before a space, if there is one near.
fn tokenize_in_chunks(text: &str, tokenizer: &Tokenizer) -> Result<Vec<CorpusToken>> {
    let mut chunks = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let min_end = text.ceil_char_boundary(start + CHUNK_BYTES);
        let bytes_to_space = text[min_end..].bytes().take(CHUNK_BYTES).position(|byte| byte == b' ');
        let end = min_end + bytes_to_space.unwrap_or(0);
        chunks.push(start..end);
        start = end;
    }

    let tokenized: Result<Vec<Vec<CorpusToken>>> = chunks
        .into_par_iter()
        .map(|chunk| {
            let tokens = tokenizer.encode_with_offsets(&text[chunk.clone()])?;
            Ok(tokens
                .into_iter()
                .map(|token| CorpusToken { id: token.id, offset: (chunk.start + token.offset) as u32 })
                .collect())
        })
        .collect();
    Ok(tokenized?.concat())
}

/// Returns the first position of each distinct token that starts with a space or follows one, in ascending order.
fn find_word_starts(text: &str, tokens: &[CorpusToken]) -> Vec<usize> {
    let mut seen_ids = HashSet::new();
    let mut positions = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let (before, rest) = text.split_at(token.offset as usize);
        let starts_word = rest.starts_with(' ') || before.ends_with(' ');
        if starts_word && seen_ids.insert(token.id) {
            positions.push(position);
        }
    }
    positions
}
