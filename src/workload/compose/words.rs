//! Made-up text of an exact token count.
//!
//! Decoding random ids gives text that encodes to another length. This draws instead from pieces
//! that are one token wherever they stand. What it draws is part of every population digest, so the
//! choice and order of the pieces must never change.

use std::collections::HashSet;

use rayon::prelude::*;

use super::{Frame, PrefixPermutation};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    text::Tokenizer,
};

/// With fewer words than this, single characters give more varied text.
const FEWEST_WORDS: usize = 32;
const MOST_REPAIRS: usize = 256;
/// Enough digits for the largest slice, in the smallest alphabet.
const PARTING_DIGITS: usize = 6;
const SPACES: [char; 3] = ['Ġ', '▁', ' '];

/// An index into the pieces.
pub(in crate::workload) type Piece = u32;

pub(in crate::workload) struct Words {
    /// Each is one token after the separator.
    pieces: Vec<String>,
    /// Those that are one token at the start of a text too.
    openers: Vec<Piece>,
    separator: &'static str,
    /// No token can span two pieces, so a text has as many tokens as pieces and need not be encoded.
    is_additive: bool,
}

impl Words {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let spellings: Vec<String> = tokenizer.spellings().into_iter().map(|(_, spelling)| spelling).collect();
        let is_word = |word: &&str| word.len() >= 2 && word.bytes().all(|byte| byte.is_ascii_lowercase());
        let mut candidates: Vec<&str> =
            spellings.iter().map(|spelling| spelling.trim_start_matches(['Ġ', '▁'])).filter(is_word).collect();
        candidates.sort_unstable();
        candidates.dedup();
        let (lead, has) =
            (tokenizer.count("a")?, |text: &str, tokens| tokenizer.count(text).is_ok_and(|count| count == tokens));
        // Encoding is slow, so it is spared the words that the vocabulary rules out. Where "a a" is one
        // token twice, a word is spelt the same at the start of a text as within one.
        let known: HashSet<&str> = spellings.iter().map(String::as_str).collect();
        let marks_spaces = known.contains("Ġa");
        let opens_bare = marks_spaces && tokenizer.encode("a a", false)?.windows(2).all(|pair| pair[0] != pair[1]);
        candidates
            .retain(|word| !marks_spaces || ['Ġ', '▁'].iter().any(|space| known.contains(&*format!("{space}{word}"))));
        let pieces: Vec<String> =
            candidates.into_par_iter().filter(|word| has(&format!("a {word}"), lead + 1)).map(String::from).collect();
        let opens = |word: &str| (!opens_bare || known.contains(word)) && has(word, 1);
        let openers =
            (0..pieces.len() as Piece).into_par_iter().filter(|&piece| opens(&pieces[piece as usize])).collect();
        let mut words = Self { pieces, openers, separator: " ", is_additive: false };
        if words.openers.len() < FEWEST_WORDS {
            let letters: Vec<String> = ('a'..='z').chain('A'..='Z').chain('0'..='9').map(String::from).collect();
            words = Self {
                openers: (0..letters.len() as Piece).collect(),
                pieces: letters,
                separator: "",
                is_additive: false,
            };
        }
        let spans = |token: &String| {
            token.chars().zip(token.chars().skip(1)).any(|(a, b)| match words.separator {
                "" => a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric(),
                _ => a.is_ascii_lowercase() && SPACES.contains(&b),
            })
        };
        // The vocabulary rules out merges across pieces. A sample rules out a pre-tokenizer that cuts by position.
        let mut sample = Vec::new();
        words.extend(&mut sample, &mut RandomStream::new(0, "sample", &[]), 4096);
        words.is_additive =
            !spellings.iter().chain(&tokenizer.added_tokens()).any(spans) && has(&words.spell(&sample), sample.len());
        Ok(words)
    }

    /// Sharing a prefix to the token needs pieces that stay apart.
    pub fn require_additive(&self, purpose: &str) -> Result<()> {
        match self.is_additive {
            true => Ok(()),
            false => Err(Error::input(format!("{purpose} cannot be exact with a tokenizer that merges across words"))
                .fix("use another `tokenizer`, or a `corpus`")),
        }
    }

    /// Adds random pieces until there are `count`.
    pub fn extend(&self, pieces: &mut Vec<Piece>, stream: &mut RandomStream, count: usize) {
        while pieces.len() < count {
            pieces.push(if pieces.is_empty() { self.opener(stream) } else { self.follower(stream) });
        }
    }

    fn opener(&self, stream: &mut RandomStream) -> Piece {
        *stream.pick(&self.openers)
    }

    fn follower(&self, stream: &mut RandomStream) -> Piece {
        stream.below(self.pieces.len() as u64) as Piece
    }

    /// The first `count` pieces of a text that was spelt from them, if their tokens are sure to be the same.
    pub fn first_pieces(&self, text: &str, count: usize) -> Option<Vec<Piece>> {
        let found: Option<Vec<usize>> = match self.separator {
            _ if !self.is_additive => None,
            "" => text.chars().take(count).map(|c| self.pieces.iter().position(|piece| piece.starts_with(c))).collect(),
            separator => {
                let find = |word| self.pieces.binary_search_by(|piece| piece.as_str().cmp(word)).ok();
                text.split(separator).take(count).map(find).collect()
            }
        };
        Some(found?.into_iter().map(|index| index as Piece).collect())
    }

    /// The piece that a number stands for, at a place in a text.
    pub fn numbered(&self, place: usize, number: u64) -> Piece {
        match place {
            0 => self.openers[(number % self.openers.len() as u64) as usize],
            _ => (number % self.pieces.len() as u64) as Piece,
        }
    }

    /// A run of pieces that reads the same at the start of a text and within one.
    pub fn block(&self, mut stream: RandomStream, count: usize) -> Vec<Piece> {
        let mut pieces = Vec::with_capacity(count);
        self.extend(&mut pieces, &mut stream, count);
        pieces
    }

    /// Adds pieces that spell out an entry's number, up to `count` in all. The first is never `avoid`.
    pub fn part(&self, pieces: &mut Vec<Piece>, parting: PrefixPermutation, avoid: Piece, count: usize) {
        let (start, opens) = (pieces.len(), pieces.is_empty());
        let choices = if opens { self.openers.len() } else { self.pieces.len() } - 1;
        let choice = |index: usize| if opens { self.openers[index] } else { index as Piece };
        let first = parting.first(choices);
        let digits = (1..PARTING_DIGITS as u32).map(|place| parting.later(place, choices, self.pieces.len()) as Piece);
        pieces.extend(
            [choice(if choice(first) < avoid { first } else { first + 1 })]
                .into_iter()
                .chain(digits)
                .take(count - start),
        );
    }

    pub fn spell(&self, pieces: &[Piece]) -> String {
        pieces.iter().map(|&piece| &*self.pieces[piece as usize]).collect::<Vec<_>>().join(self.separator)
    }

    /// Text that starts with `pieces` and has `tokens` tokens in its frame.
    pub fn text(
        &self,
        mut pieces: Vec<Piece>,
        stream: &mut RandomStream,
        tokens: usize,
        frame: &Frame,
    ) -> Result<String> {
        let mut wanted = tokens - frame.overhead;
        for _ in 0..MOST_REPAIRS {
            self.extend(&mut pieces, stream, wanted);
            match self.measure(&pieces, frame)? {
                count if count == tokens => return Ok(self.spell(&pieces)),
                // One piece more than the excess is drawn again, so that no two attempts are the same.
                count if count > tokens => {
                    wanted = wanted.saturating_sub(count - tokens).max(1);
                    pieces.truncate(wanted - 1);
                }
                count => wanted += tokens - count,
            }
        }
        Err(Error::input(format!("no text of exactly {tokens} tokens could be made with this tokenizer"))
            .fix("use longer prompts, or another `tokenizer`"))
    }

    fn measure(&self, pieces: &[Piece], frame: &Frame) -> Result<usize> {
        match pieces {
            _ if self.is_additive && !frame.is_rendered() => Ok(pieces.len()),
            // Only the ends touch the template.
            [a, b, middle @ .., y, z] if self.is_additive => {
                Ok(frame.encode(&self.spell(&[*a, *b, *y, *z]))?.len() + middle.len())
            }
            _ => Ok(frame.encode(&self.spell(pieces))?.len()),
        }
    }
}
