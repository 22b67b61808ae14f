//! Text of an exact token count, cut from a file.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Frame, PrefixPermutation, common_prefix};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    random::RandomStream,
    spec,
    text::{Tokenizer, file::Limit},
};

const FILE: Limit = Limit { bytes: 256 << 20, of: "a corpus", fix: "use a part of it" };
/// The file is tokenized in parts of about this size, on all cores.
const PART_BYTES: usize = 1 << 16;
const MOST_STARTS: usize = 400;
const MOST_TRIMS: usize = 4;

pub(in crate::workload) struct Corpus {
    name: String,
    pub sha256: String,
    text: String,
    /// Each token, and the byte at which it starts.
    tokens: Vec<(u32, u32)>,
    /// The first place of each different token that follows a space.
    word_starts: Vec<usize>,
}

/// The stretch of the corpus whose heads are the shared prefixes.
pub(in crate::workload) struct Trunk {
    start: usize,
    /// Its tokens in the frame, and one more where the corpus has it.
    ids: Vec<u32>,
}

impl Corpus {
    pub fn read(settings: &spec::CorpusFile, tokenizer: &Tokenizer, longest: usize) -> Result<Self> {
        let (path, name) = (&settings.path, settings.path.display().to_string());
        FILE.check_stated(path)?;
        let sha256 = DataFile::local(path, settings.expected_sha256.as_ref().map(|pin| &*pin.0))?.sha256()?;
        let text = FILE.read(path)?.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned();
        let mut cuts = vec![0];
        while let Some(&last) = cuts.last().filter(|&&last| last < text.len()) {
            let from = text.ceil_char_boundary(last + PART_BYTES);
            cuts.push(
                text[from..].bytes().take(PART_BYTES).position(|byte| byte == b' ').map_or(from, |space| from + space),
            );
        }
        let part = |cut: &[usize]| {
            Ok(tokenizer
                .locate(&text[cut[0]..cut[1]])?
                .into_iter()
                .map(|(id, at)| (id, (cut[0] + at) as u32))
                .collect())
        };
        let tokens = cuts.par_windows(2).map(part).collect::<Result<Vec<Vec<_>>>>()?.concat();
        if tokens.len() < longest {
            return Err(Error::input(format!(
                "{name} has {} tokens, and the longest prompt needs {longest}",
                tokens.len()
            ))
            .fix("use a longer corpus, or shorter prompts"));
        }
        let mut firsts = BTreeMap::new();
        for (place, &(id, _)) in tokens
            .iter()
            .enumerate()
            .filter(|(_, (_, at))| text[*at as usize..].starts_with(' ') || text[..*at as usize].ends_with(' '))
        {
            firsts.entry(id).or_insert(place);
        }
        let mut word_starts: Vec<usize> = firsts.into_values().collect();
        word_starts.sort_unstable();
        Ok(Self { name, sha256, text, tokens, word_starts })
    }

    fn cut(&self, start: usize, count: usize) -> &str {
        let byte = |token: usize| self.tokens.get(token).map_or(self.text.len(), |&(_, at)| at as usize);
        self.text.get(byte(start)..byte(start + count)).unwrap_or("")
    }

    /// `lead`, and then as much from `start` on as makes `tokens` tokens. A cut may encode otherwise
    /// than it did in the whole file, so it is trimmed until it is exact, or given up.
    fn fit(
        &self,
        lead: &str,
        start: usize,
        mut count: usize,
        tokens: usize,
        frame: &Frame,
    ) -> Result<Option<(String, Vec<u32>)>> {
        for _ in 0..MOST_TRIMS {
            let text = [lead, self.cut(start, count)].concat();
            let ids = frame.encode(&text)?;
            if ids.len() == tokens {
                return Ok(Some((text, ids)));
            }
            count = (count + tokens).saturating_sub(ids.len());
        }
        Ok(None)
    }

    /// The starts of a cut of `count` tokens: `first`, and then random ones.
    fn starts(&self, first: Option<usize>, count: usize, stream: &mut RandomStream) -> impl Iterator<Item = usize> {
        let choices = self.choices(count) as u64;
        first.into_iter().chain(std::iter::repeat_with(move || stream.below(choices) as usize)).take(MOST_STARTS)
    }

    fn choices(&self, count: usize) -> usize {
        self.tokens.len().saturating_sub(count) + 1
    }

    /// One stretch of the file. Entries start at different places while there are any.
    pub fn text(
        &self,
        parting: PrefixPermutation,
        stream: &mut RandomStream,
        tokens: usize,
        frame: &Frame,
    ) -> Result<String> {
        let count = tokens - frame.overhead;
        for start in self.starts(Some(parting.first(self.choices(count))), count, stream) {
            if let Some((text, _)) = self.fit("", start, count, tokens, frame)? {
                return Ok(text);
            }
        }
        Err(self.no_cut(tokens))
    }

    /// A stretch that can be cut after each of `lengths` tokens of its own.
    pub fn trunk(&self, lengths: &[usize], stream: &mut RandomStream, frame: &Frame) -> Result<Trunk> {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        for start in self.starts(None, longest, stream) {
            let ids = frame.encode(self.cut(start, longest + 8))?;
            let is_head = |&length: &usize| {
                let head = frame.encode(self.cut(start, length));
                length == 0
                    || head.is_ok_and(|head| {
                        head.len() == length + frame.overhead && common_prefix(&head, &ids) >= frame.head + length
                    })
            };
            if lengths.iter().all(is_head) {
                return Ok(Trunk { start, ids });
            }
        }
        Err(self.no_cut(longest))
    }

    /// The first `length` tokens of the trunk, as a text by itself.
    pub fn head(&self, trunk: &Trunk, length: usize, frame: &Frame) -> Result<&str> {
        let text = self.cut(trunk.start, length);
        if frame.encode(text)?.len() == length + frame.overhead { Ok(text) } else { Err(self.no_cut(length)) }
    }

    /// Exactly `shared` tokens of the trunk, and then a stretch that starts with the entry's own word.
    pub fn branch(
        &self,
        trunk: &Trunk,
        shared: usize,
        parting: PrefixPermutation,
        stream: &mut RandomStream,
        tokens: usize,
        frame: &Frame,
    ) -> Result<String> {
        let (lead, count) = (self.cut(trunk.start, shared), tokens - frame.overhead - shared);
        if count == 0 {
            return self.head(trunk, shared, frame).map(String::from);
        }
        let words = &self.word_starts[..self.word_starts.partition_point(|&start| start < self.choices(count))];
        let own = ((parting.index as usize) < words.len()).then(|| words[parting.first(words.len())]);
        for start in self.starts(own, count, stream) {
            match self.fit(lead, start, count, tokens, frame)? {
                Some((text, ids)) if common_prefix(&ids, &trunk.ids) == frame.head + shared => return Ok(text),
                _ => {}
            }
        }
        Err(self.no_cut(tokens))
    }

    /// The error for `prompts` cuts of up to `longest` tokens, of which `share` of the tokens are in common.
    pub fn too_short(&self, share: f64, prompts: usize, longest: usize) -> Error {
        // With this many places to start from, few prompts start at the same one.
        let needed = longest + 20 * prompts;
        let has = self.tokens.len();
        let fix = match needed > has {
            true => format!("use a corpus of at least {needed} tokens, or fewer requests"),
            false => format!("use a corpus with at least {needed} tokens of text that does not repeat itself"),
        };
        Error::input(format!(
            "the corpus {} has {has} tokens, so {prompts} prompts would share {:.0}% of their tokens as prefixes by accident",
            self.name,
            100.0 * share
        ))
        .fix(fix)
    }

    fn no_cut(&self, tokens: usize) -> Error {
        Error::input(format!("no cut of exactly {tokens} tokens was found in {}", self.name)).fix(
            "use a longer corpus; where characters take several tokens, share a fixed number of tokens and not a ratio",
        )
    }
}
