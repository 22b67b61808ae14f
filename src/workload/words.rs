//! Made-up text of an exact token count.
//!
//! Decoding random ids gives text that encodes to another length. This draws instead from pieces
//! that are one token wherever they stand, and then checks. What it draws is part of every
//! population digest, so the choice and order of the pieces must never change.

use rayon::prelude::*;

use crate::{
    error::{Error, Result},
    random::Stream,
    text::Tokenizer,
};

/// With fewer words than this, single characters give more varied text.
const FEWEST_WORDS: usize = 32;
const MOST_REPAIRS: usize = 256;

pub(super) struct Words {
    /// One token at the start of a text.
    openers: Vec<String>,
    /// One token after any other piece. A word brings its own space.
    followers: Vec<String>,
}

impl Words {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let is_one = |text: &str| tokenizer.count(text).is_ok_and(|count| count == 1);
        let mut candidates: Vec<String> = tokenizer
            .spellings()
            .into_iter()
            .map(|(_, spelling)| spelling.trim_start_matches(['Ġ', '▁']).to_owned())
            .filter(|word| word.len() >= 2 && word.bytes().all(|byte| byte.is_ascii_lowercase()))
            .collect();
        candidates.sort_unstable();
        candidates.dedup();
        let lead = tokenizer.count("a")?;
        let follows = |word: &String| tokenizer.count(&format!("a {word}")).is_ok_and(|count| count == lead + 1);
        let words: Vec<String> = candidates.into_par_iter().filter(follows).collect();
        let openers: Vec<String> = words.par_iter().filter(|word| is_one(word)).cloned().collect();
        if openers.len() >= FEWEST_WORDS {
            return Ok(Self { openers, followers: words.into_iter().map(|word| format!(" {word}")).collect() });
        }
        let letters: Vec<String> = ('a'..='z').chain('A'..='Z').chain('0'..='9').map(String::from).collect();
        Ok(Self { openers: letters.clone(), followers: letters })
    }

    /// Text for which `measure` gives `tokens`, of which `overhead` are not the text's own.
    pub fn text(
        &self,
        stream: &mut Stream,
        tokens: usize,
        overhead: usize,
        measure: impl Fn(&str) -> Result<usize>,
    ) -> Result<String> {
        let mut pieces: Vec<&str> = Vec::with_capacity(tokens);
        let mut wanted = tokens - overhead;
        for _ in 0..MOST_REPAIRS {
            while pieces.len() < wanted {
                pieces.push(stream.pick(if pieces.is_empty() { &self.openers } else { &self.followers }).as_str());
            }
            let text = pieces.concat();
            match measure(&text)? {
                count if count == tokens => return Ok(text),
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

    /// Any one-token text.
    pub fn sample(&self) -> &str {
        &self.openers[0]
    }
}
