//! Generates random text of an exact token count.
//!
//! Decoding random token ids gives text that encodes to another length. This module instead draws from words that are
//! one token wherever they stand. The draws enter every population digest, so the choice and the order of the words
//! must never change.

use std::{cmp::Ordering, collections::HashSet, iter};

use rayon::prelude::*;

use super::{prefix_permutation::PrefixPermutation, server_words::find_one_token_words, wrapper::PromptWrapper};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    text::{SpecialTokens, Tokenizer, short_common_words},
};

/// With fewer words than this to start a text with, single characters give more varied text.
const MIN_WORDS: usize = 32;
/// How often a text is lengthened or shortened to reach its token count.
const MAX_LENGTH_ATTEMPTS: usize = 256;
/// How many words spell out an entry's index. That is enough for the largest slice, in the smallest alphabet.
const INDEX_WORDS: usize = 6;
/// The length of the sample text that checks whether each word is counted as one token.
const SAMPLE_WORDS: usize = 4096;
/// The characters that stand for a space in byte-level BPE and in SentencePiece vocabularies.
const SPACE_MARKERS: [char; 2] = ['Ġ', '▁'];

/// An index into a word list.
pub(in crate::workload) type WordId = u32;

/// The words that are each one token under a tokenizer. If it has too few such words, single characters stand in.
#[derive(Clone)]
pub(in crate::workload) struct WordList {
    /// Each of these is one token when it follows the separator. Whole words are in alphabetical order.
    words: Vec<String>,
    /// The words that are also one token at the start of a text.
    starting_words: Vec<WordId>,
    /// A space between whole words, and nothing between single characters.
    separator: &'static str,
    /// Whether no token can span two words, so that a text has as many tokens as words and need not be encoded.
    has_one_token_per_word: bool,
    /// What a word is taken to count for, if the tokenizer only estimates.
    estimated_tokens_per_word: Option<f64>,
}

impl WordList {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        if let Some(tokens_per_word) = tokenizer.estimated_tokens_per_word() {
            let list = Self::from_words(short_common_words().map(String::from).collect());
            return Ok(Self { estimated_tokens_per_word: Some(tokens_per_word), ..list });
        }
        if !tokenizer.has_vocabulary() {
            return Self::from_server(tokenizer);
        }
        let vocabulary: Vec<String> = tokenizer.vocabulary().into_iter().map(|(_, spelling)| spelling).collect();
        let mut list = Self::from_vocabulary(&vocabulary, tokenizer)?;
        if list.starting_words.len() < MIN_WORDS {
            list = Self::from_characters();
        }

        // The vocabulary shows merges across words. Only a sample shows a pre-tokenizer that cuts by position.
        let added_tokens = tokenizer.added_tokens();
        let merges_words = vocabulary.iter().chain(&added_tokens).any(|token| list.could_span_words(token));
        let sample = list.random_words(RandomStream::new(0, "sample", &[]), SAMPLE_WORDS);
        list.has_one_token_per_word = !merges_words && has_token_count(tokenizer, &list.join(&sample), sample.len());
        Ok(list)
    }

    /// Asks a server which words are one token, and checks on a sample that they stay so in any order. No prompt then
    /// needs a call of its own.
    fn from_server(tokenizer: &Tokenizer) -> Result<Self> {
        let words = find_one_token_words(tokenizer)?;
        let list = if words.len() < MIN_WORDS { Self::from_characters() } else { Self::from_words(words) };
        let sample = list.random_words(RandomStream::new(0, "sample", &[]), SAMPLE_WORDS);
        if tokenizer.count_tokens(&list.join(&sample))? != sample.len() {
            return Err(Error::input("the server's tokenizer does not keep common words as one token each")
                .fix("set `tokenizer` to the model's hub id, tokenizer.json or .gguf file, or to `approximate`"));
        }
        Ok(Self { has_one_token_per_word: true, ..list })
    }

    /// Makes a list of sorted words that never merge, any of which may start a text.
    fn from_words(words: Vec<String>) -> Self {
        let starting_words = (0..words.len() as WordId).collect();
        Self { words, starting_words, separator: " ", has_one_token_per_word: true, estimated_tokens_per_word: None }
    }

    /// Returns the number of words that make up this many tokens, which is never more than one for each token.
    pub fn word_count(&self, tokens: usize) -> usize {
        match self.estimated_tokens_per_word {
            Some(tokens_per_word) if tokens > 0 => {
                ((tokens as f64 / tokens_per_word).round() as usize).clamp(1, tokens)
            }
            _ => tokens,
        }
    }

    /// Finds the lower-case words of two letters or more that are one token after a space.
    fn from_vocabulary(vocabulary: &[String], tokenizer: &Tokenizer) -> Result<Self> {
        let mut candidates: Vec<&str> = vocabulary
            .iter()
            .map(|token| token.trim_start_matches(SPACE_MARKERS))
            .filter(|word| word.len() >= 2 && word.bytes().all(|byte| byte.is_ascii_lowercase()))
            .collect();
        candidates.sort_unstable();
        candidates.dedup();
        let tokens_before_word = tokenizer.count_tokens("a")?;

        // Encoding is slow, so words that the vocabulary already rules out are not encoded.
        let known_tokens: HashSet<&str> = vocabulary.iter().map(String::as_str).collect();
        let marks_spaces = known_tokens.contains("Ġa");
        // If "a a" is the same token twice, a word is spelled the same at the start of a text as within one.
        let first_word_is_unmarked =
            marks_spaces && tokenizer.encode("a a", SpecialTokens::Omit)?.windows(2).all(|pair| pair[0] != pair[1]);
        if marks_spaces {
            candidates
                .retain(|word| SPACE_MARKERS.iter().any(|space| known_tokens.contains(&*format!("{space}{word}"))));
        }

        let words: Vec<String> = candidates
            .into_par_iter()
            .filter(|word| has_token_count(tokenizer, &format!("a {word}"), tokens_before_word + 1))
            .map(String::from)
            .collect();
        let can_start_text = |word: &str| {
            let is_ruled_out = first_word_is_unmarked && !known_tokens.contains(word);
            !is_ruled_out && has_token_count(tokenizer, word, 1)
        };
        let starting_words =
            (0..words.len() as WordId).into_par_iter().filter(|&id| can_start_text(&words[id as usize])).collect();
        Ok(Self {
            words,
            starting_words,
            separator: " ",
            has_one_token_per_word: false,
            estimated_tokens_per_word: None,
        })
    }

    /// Makes a list whose words are the ASCII letters and digits.
    fn from_characters() -> Self {
        let words: Vec<String> = ('a'..='z').chain('A'..='Z').chain('0'..='9').map(String::from).collect();
        let starting_words = (0..words.len() as WordId).collect();
        Self { words, starting_words, separator: "", has_one_token_per_word: false, estimated_tokens_per_word: None }
    }

    /// Whether a token of the vocabulary could hold the end of one word and the start of the next.
    fn could_span_words(&self, token: &str) -> bool {
        let mut adjacent_characters = token.chars().zip(token.chars().skip(1));
        adjacent_characters.any(|(left, right)| {
            if self.separator.is_empty() {
                left.is_ascii_alphanumeric() && right.is_ascii_alphanumeric()
            } else {
                left.is_ascii_lowercase() && (right == ' ' || SPACE_MARKERS.contains(&right))
            }
        })
    }

    /// Checks that words never merge, which sharing a prefix to the token needs. The error names the `feature`.
    pub fn require_one_token_per_word(&self, feature: &str) -> Result<()> {
        if !self.has_one_token_per_word {
            return Err(Error::input(format!("{feature} cannot be exact with a tokenizer that merges across words"))
                .fix("use another `tokenizer`, or a `corpus`"));
        }
        Ok(())
    }

    /// Draws `count` words that have the same token count at the start of a text as within one.
    pub fn random_words(&self, mut stream: RandomStream, count: usize) -> Vec<WordId> {
        let mut ids = Vec::with_capacity(count);
        self.fill_randomly(&mut ids, &mut stream, count);
        ids
    }

    /// Appends random words to `ids` until it has `count`.
    fn fill_randomly(&self, ids: &mut Vec<WordId>, stream: &mut RandomStream, count: usize) {
        while ids.len() < count {
            let id = if ids.is_empty() {
                *stream.choose(&self.starting_words)
            } else {
                stream.below(self.words.len() as u64) as WordId
            };
            ids.push(id);
        }
    }

    /// Returns up to `count` words from the start of a text that was joined from this list.
    ///
    /// Returns `None` if one of them is not in the list, or if the text's tokens may differ from its words.
    pub fn leading_words(&self, text: &str, count: usize) -> Option<Vec<WordId>> {
        if !self.has_one_token_per_word {
            return None;
        }
        if self.separator.is_empty() {
            text.chars().take(count).map(|character| self.find_character(character)).collect()
        } else {
            text.split(self.separator).take(count).map(|word| self.find_word(word)).collect()
        }
    }

    fn find_character(&self, character: char) -> Option<WordId> {
        let index = self.words.iter().position(|word| word.starts_with(character))?;
        Some(index as WordId)
    }

    fn find_word(&self, word: &str) -> Option<WordId> {
        let index = self.words.binary_search_by(|known| known.as_str().cmp(word)).ok()?;
        Some(index as WordId)
    }

    /// Maps any number to a word that may stand at `position` in a text.
    pub fn word_for_number(&self, position: usize, number: u64) -> WordId {
        if position == 0 {
            self.starting_words[(number % self.starting_words.len() as u64) as usize]
        } else {
            (number % self.words.len() as u64) as WordId
        }
    }

    /// Appends words that spell out an entry's index, so that its text diverges from that of the other entries.
    ///
    /// The first new word is never `excluded`, and `ids` does not grow beyond `max_count`.
    pub fn append_index_words(
        &self,
        ids: &mut Vec<WordId>,
        permutation: PrefixPermutation,
        excluded: WordId,
        max_count: usize,
    ) {
        let starts_text = ids.is_empty();
        let candidate_count = if starts_text { self.starting_words.len() } else { self.words.len() };
        let candidate = |index: usize| if starts_text { self.starting_words[index] } else { index as WordId };

        // The candidates are in ascending order, so moving those from `excluded` on up by one leaves it out.
        let first_choices = candidate_count - 1;
        let digit = permutation.first_digit(first_choices);
        let first_word = if candidate(digit) < excluded { candidate(digit) } else { candidate(digit + 1) };
        let later_words = (1..INDEX_WORDS as u32)
            .map(|position| permutation.later_digit(position, first_choices, self.words.len()) as WordId);

        let room = max_count - ids.len();
        ids.extend(iter::once(first_word).chain(later_words).take(room));
    }

    /// Returns what stands between two words.
    pub fn separator(&self) -> &'static str {
        self.separator
    }

    /// Returns the text of these words.
    pub fn join(&self, ids: &[WordId]) -> String {
        let words: Vec<&str> = ids.iter().map(|&id| &*self.words[id as usize]).collect();
        words.join(self.separator)
    }

    /// Returns a text that starts with the words `ids` and goes on at random, and has `prompt_tokens` once it is wrapped.
    pub fn complete_text(
        &self,
        mut ids: Vec<WordId>,
        stream: &mut RandomStream,
        prompt_tokens: usize,
        wrapper: &PromptWrapper,
    ) -> Result<String> {
        if self.estimated_tokens_per_word.is_some() {
            self.fill_randomly(&mut ids, stream, self.word_count(prompt_tokens));
            return Ok(self.join(&ids));
        }
        let mut word_count = prompt_tokens - wrapper.template_tokens;
        for _ in 0..MAX_LENGTH_ATTEMPTS {
            self.fill_randomly(&mut ids, stream, word_count);
            let actual_tokens = self.count_prompt_tokens(&ids, wrapper)?;
            match actual_tokens.cmp(&prompt_tokens) {
                Ordering::Equal => return Ok(self.join(&ids)),
                Ordering::Less => word_count += prompt_tokens - actual_tokens,
                Ordering::Greater => {
                    word_count = word_count.saturating_sub(actual_tokens - prompt_tokens).max(1);
                    // The last word that stays is drawn again too, so that no two attempts are the same.
                    ids.truncate(word_count - 1);
                }
            }
        }
        Err(Error::input(format!("no text of exactly {prompt_tokens} tokens could be made with this tokenizer"))
            .fix("use longer prompts, or another `tokenizer`"))
    }

    /// Counts the tokens of these words once they are wrapped, and encodes as few of them as it can.
    fn count_prompt_tokens(&self, ids: &[WordId], wrapper: &PromptWrapper) -> Result<usize> {
        if self.has_one_token_per_word {
            if !wrapper.renders_template() {
                return Ok(ids.len());
            }
            // Only the words at the two ends can merge with the template.
            if let [first, second, middle @ .., second_last, last] = ids {
                let ends = self.join(&[*first, *second, *second_last, *last]);
                return Ok(wrapper.encode(&ends)?.len() + middle.len());
            }
        }
        Ok(wrapper.encode(&self.join(ids))?.len())
    }
}

fn has_token_count(tokenizer: &Tokenizer, text: &str, expected: usize) -> bool {
    tokenizer.count_tokens(text).is_ok_and(|count| count == expected)
}
