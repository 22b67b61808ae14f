//! Turns the keys of a prompt's blocks into text, fast enough to do so just before each request.
//!
//! A block is a few pieces that are copied from one pool of random words, at places that its key decides. Frozen files
//! keep only the blocks' ids, so the text that a key gives must never change.

use std::{fmt, sync::Arc};

use super::{word_list::WordList, wrapper::PromptWrapper};
use crate::{
    digest,
    error::{Error, Result},
    random::RandomStream,
    request::{Message, Prompt},
};

/// The number of places at which a piece can start. A pool of this size stays in a CPU's cache.
const POOL_WORDS: usize = 1 << 16;
/// The number of words that are drawn to make the pool from.
const CANDIDATE_WORDS: usize = 4096;
/// At least this many of the candidates must keep their length inside the chat template.
const MIN_USABLE_WORDS: usize = CANDIDATE_WORDS / 16;
/// A block starts with this many pieces of one word, so that two blocks differ from their first tokens on.
const SINGLE_WORD_PIECES: usize = 3;
const MAX_PIECE_WORDS: usize = 64;
/// The number of hex digits of the digest that each line of a frozen file repeats.
const DIGEST_DIGITS: usize = 16;
/// A stand-in for the user's text, which shows where a chat template puts that text.
const CONTENT_MARKER: &str = "inferlabmarker";

/// The words and the wrapping from which all block prompts of a source are made.
pub(in crate::workload) struct BlockText {
    /// Words that may each start a text. A separator precedes each of them.
    pool: String,
    /// The offset in `pool` of the separator before each word, and then the end of the pool.
    offsets: Vec<u32>,
    separator_bytes: usize,
    word_list: Arc<WordList>,
    wrapping: Wrapping,
    template_tokens: usize,
    digest: String,
    key: u64,
}

/// What is put around the generated text.
enum Wrapping {
    UserMessage,
    Text { prefix: String, suffix: String },
}

impl BlockText {
    pub fn new(word_list: Arc<WordList>, wrapper: &PromptWrapper, seed: u64) -> Result<Self> {
        word_list.require_one_token_per_word("a trace of blocks")?;
        let mut stream = RandomStream::new(seed, "block text", &[]);
        let words = draw_usable_words(&word_list, wrapper, &mut stream)?;

        let mut pool = String::new();
        let mut offsets = vec![0];
        for _ in 0..POOL_WORDS + MAX_PIECE_WORDS {
            pool += word_list.separator();
            pool += stream.choose(&words).as_str();
            offsets.push(pool.len() as u32);
        }

        let sample = wrapper.wrap(CONTENT_MARKER.into())?;
        let wrapping = match &sample {
            Prompt::Text(text) => {
                let (prefix, suffix) = text.split_once(CONTENT_MARKER).ok_or_else(template_error)?;
                Wrapping::Text { prefix: prefix.into(), suffix: suffix.into() }
            }
            Prompt::Chat(_) | Prompt::Batch(_) => Wrapping::UserMessage,
        };

        // An estimating tokenizer decides how many words a length takes.
        let word_count = word_list.word_count(u32::MAX as usize);
        let description = serde_json::json!([pool, sample, wrapper.template_tokens, word_count]);
        let mut digest = digest::of_bytes(description.to_string().as_bytes());
        digest.truncate(DIGEST_DIGITS);
        Ok(Self {
            key: RandomStream::new(0, &digest, &[]).next_u64(),
            digest,
            pool,
            offsets,
            separator_bytes: word_list.separator().len(),
            word_list,
            wrapping,
            template_tokens: wrapper.template_tokens,
        })
    }

    /// Returns a digest of all that decides the text of a key.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Returns a number that stands for the digest.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Checks that a prompt of this many tokens has room for text of its own.
    pub fn check_length(&self, tokens: u32) -> Result<()> {
        if tokens as usize <= self.template_tokens {
            let cause =
                format!("a prompt of {tokens} tokens has no room in a chat template of {}", self.template_tokens);
            return Err(Error::input(cause).fix("use `prompt: flat` or `server_chat`"));
        }
        Ok(())
    }

    /// Makes a prompt of `tokens` from the blocks with these `keys`. What they leave over comes from `remainder_key`.
    pub fn assemble(
        &self,
        tokens: u32,
        block_tokens: u32,
        keys: impl Iterator<Item = u64>,
        remainder_key: u64,
    ) -> Prompt {
        let (prefix, suffix) = match &self.wrapping {
            Wrapping::UserMessage => ("", ""),
            Wrapping::Text { prefix, suffix } => (prefix.as_str(), suffix.as_str()),
        };
        let mut missing_words = self.word_list.word_count((tokens as usize).saturating_sub(self.template_tokens));
        let block_words = self.word_list.word_count(block_tokens as usize);
        let bytes_per_word = self.pool.len() / POOL_WORDS + 1;

        let mut text = String::with_capacity(prefix.len() + missing_words * bytes_per_word + suffix.len());
        text += prefix;
        for key in keys {
            let word_count = block_words.min(missing_words);
            self.append_block(&mut text, prefix.len(), key, word_count);
            missing_words -= word_count;
        }
        self.append_block(&mut text, prefix.len(), combine_keys(self.key, remainder_key), missing_words);
        text += suffix;

        match self.wrapping {
            Wrapping::UserMessage => Prompt::Chat(vec![Message::new("user", text)]),
            Wrapping::Text { .. } => Prompt::Text(text),
        }
    }

    /// Appends the first `word_count` words of a block. A word at `content_start` in the text gets no separator.
    fn append_block(&self, text: &mut String, content_start: usize, key: u64, word_count: usize) {
        let mut missing_words = word_count;
        let mut piece = 0;
        while missing_words > 0 {
            let piece_words = if piece < SINGLE_WORD_PIECES { 1 } else { missing_words.min(MAX_PIECE_WORDS) };
            let first_word = (combine_keys(key, piece as u64) % POOL_WORDS as u64) as usize;
            let mut start = self.offsets[first_word] as usize;
            if text.len() == content_start {
                start += self.separator_bytes;
            }
            *text += &self.pool[start..self.offsets[first_word + piece_words] as usize];
            missing_words -= piece_words;
            piece += 1;
        }
    }
}

impl PartialEq for BlockText {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for BlockText {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "BlockText({})", self.digest)
    }
}

/// Draws words that are one token anywhere in a prompt, even next to the chat template.
fn draw_usable_words(word_list: &WordList, wrapper: &PromptWrapper, stream: &mut RandomStream) -> Result<Vec<String>> {
    let mut words = Vec::with_capacity(CANDIDATE_WORDS);
    for _ in 0..CANDIDATE_WORDS {
        let id = word_list.word_for_number(0, stream.next_u64());
        let merges_with_template = wrapper.renders_template()
            && wrapper.encode(&word_list.join(&[id, id]))?.len() != wrapper.template_tokens + 2;
        if !merges_with_template {
            words.push(word_list.join(&[id]));
        }
    }
    if words.len() < MIN_USABLE_WORDS {
        return Err(template_error());
    }
    Ok(words)
}

fn template_error() -> Error {
    Error::input("a trace of blocks cannot have exact lengths inside this chat template")
        .fix("use `prompt: flat` or `server_chat`")
}

/// Derives a key from a key and a number, with the output function of SplitMix64.
///
/// A `RandomStream` would cost a SHA-256 for each block, which is more than all the rest of assembling a prompt.
pub(in crate::workload) fn combine_keys(key: u64, number: u64) -> u64 {
    let mut mixed = key.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
