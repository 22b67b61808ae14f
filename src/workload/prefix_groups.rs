//! Makes the distinct prefixes that `groups` asks for, and gives each generated entry one of them.
//!
//! The first group's prefix is the one that a source without `groups` has.

use std::collections::HashSet;

use super::{
    compose::{Corpus, CorpusPrefix, PrefixPermutation, PromptWrapper, WordId, WordList},
    entry::Entry,
    size_limit::check_population_size,
};
use crate::{
    error::{Error, Result},
    random::RandomStream,
};

/// How many passages of a corpus are tried for one group.
const MAX_PASSAGE_ATTEMPTS: usize = 64;
/// Passages of a corpus must differ within this many tokens, so that two groups share next to nothing.
const DISTINCT_PASSAGE_TOKENS: usize = 8;

/// The prefixes that a source needs.
pub(super) struct PrefixGroups {
    pub seed: u64,
    pub count: u32,
    /// The fewest tokens that a prompt takes from its prefix.
    pub min_tokens: usize,
    /// The most tokens that a prompt takes from its prefix.
    pub max_tokens: usize,
}

impl PrefixGroups {
    /// Draws each group's words, with one to spare. The groups differ in their first word until the words run out.
    pub fn draw_words(&self, word_list: &WordList) -> Result<Vec<Vec<WordId>>> {
        let length = self.max_tokens + 1;
        check_population_size(self.count.into(), u64::from(self.count) * length as u64)
            .map_err(|error| error.at("the shared prefixes").fix("lower `groups`, or shorten the prefix"))?;

        let mut prefixes = vec![word_list.random_words(RandomStream::new(self.seed, "prefix", &[]), length)];
        for group in 1..u64::from(self.count) {
            let permutation = PrefixPermutation { seed: self.seed, group: u32::MAX, index: group - 1 };
            let mut opening = Vec::new();
            word_list.append_index_words(&mut opening, permutation, prefixes[0][0], length);
            let mut words = word_list.random_words(RandomStream::new(self.seed, "prefix", &[group]), length);
            words[..opening.len()].copy_from_slice(&opening);
            prefixes.push(words);
        }

        let min_words = word_list.word_count(self.min_tokens);
        let shortest_prefixes: HashSet<&[WordId]> = prefixes.iter().map(|words| &words[..min_words]).collect();
        if shortest_prefixes.len() < prefixes.len() {
            return Err(self.too_alike_error("lower `groups`, or lengthen the shortest shared prefix"));
        }
        Ok(prefixes)
    }

    /// Finds a passage for each group that can be cut at any of these `lengths`.
    pub fn cut_from_corpus(
        &self,
        corpus: &Corpus,
        lengths: &[usize],
        wrapper: &PromptWrapper,
    ) -> Result<Vec<CorpusPrefix>> {
        let mut stream = RandomStream::new(self.seed, "prefix", &[]);
        let opening_tokens = wrapper.leading_tokens + self.min_tokens.min(DISTINCT_PASSAGE_TOKENS);
        let mut openings = HashSet::new();
        let mut prefixes = Vec::new();
        let mut failed_attempts = 0;
        while prefixes.len() < self.count as usize {
            let prefix = corpus.find_prefix(lengths, &mut stream, wrapper)?;
            if openings.insert(prefix.leading_ids(opening_tokens).to_vec()) {
                prefixes.push(prefix);
                failed_attempts = 0;
            } else if failed_attempts < MAX_PASSAGE_ATTEMPTS {
                failed_attempts += 1;
            } else {
                return Err(self.too_alike_error("lower `groups`, or use a longer corpus or a longer shared prefix"));
            }
        }
        Ok(prefixes)
    }

    fn too_alike_error(&self, fix: &str) -> Error {
        let Self { count, min_tokens, .. } = self;
        Error::input(format!("{count} `groups` cannot all differ in a shared prefix of {min_tokens} tokens")).fix(fix)
    }
}

/// Returns the group of the entry at `index`. Each run of `count` entries has every group once, in a seeded order.
///
/// In a fixed order, replicas that take turns would each get the same groups every time, which flatters their caches.
pub(super) fn group_of(seed: u64, count: u32, index: usize) -> usize {
    if count == 1 {
        return 0;
    }
    let count = u64::from(count);
    let index = index as u64;
    let mut stream = RandomStream::new(seed, "prefix group", &[index / count]);
    let start = stream.below(count);
    // A stride that has no divisor in common with the count visits every group.
    let mut stride = stream.below(count);
    while greatest_common_divisor(stride, count) != 1 {
        stride = stream.below(count);
    }
    ((start + stride * (index % count)) % count) as usize
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Notes that no cache can hold the prefix of each group's first entry in a slice, beyond the chat template's opening.
///
/// With many groups, a cache that earlier requests have warmed would otherwise go unnoticed.
pub(super) fn expect_first_misses(slice: &mut [Entry], template_tokens: u32) {
    let mut seen_groups = HashSet::new();
    for entry in slice {
        if entry.metadata.prefix_group.is_some_and(|group| seen_groups.insert(group)) {
            entry.metadata.reusable_length = template_tokens;
        }
    }
}
