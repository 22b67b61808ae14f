//! Works out how much of each request of a round an unbounded prefix cache would hold.
//!
//! The cache starts empty, and keeps every prompt in the order of the population. Another order of sending changes which
//! request is the first with a prefix, but not the total. All lengths leave out what a server's chat template adds.

use std::{collections::HashMap, ops::Range};

use ahash::{AHashSet, RandomState};
use serde_json::{Map, Value};

use super::{
    block_prompt::BlockPrompt,
    entry::Entry,
    session::{Turn, TurnInput},
    sharing::{PromptText, longest_earlier_prefixes},
};

/// What one cache receives between two resets, in order.
pub(crate) struct CacheTraffic<'a> {
    /// The whole population.
    pub entries: &'a [Entry],
    /// The indices of the warm-up entries. The range is empty if the cache is cleared after them.
    pub warmup: Range<usize>,
    /// The requests that `cache: primed` sends to every model.
    pub primers: Vec<&'a Entry>,
    /// The indices of the entries whose reuse is wanted.
    pub measured: Range<usize>,
    /// Returns the model that the entry at an index asks for. Different models share nothing.
    pub model_of: &'a dyn Fn(usize) -> Option<&'a str>,
}

/// The prompt of one request, and the part of it that the cache would hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct IdealReuse {
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// Whether the prompt has earlier replies in it. The lengths then assume that each of those reached its limit.
    pub assumes_full_replies: bool,
}

/// Returns an item for each request of the measured entries, in order. A session has one for each of its turns.
pub(crate) fn ideal_reuse(traffic: &CacheTraffic) -> Vec<IdealReuse> {
    let mut requests = Requests::default();
    for index in traffic.warmup.clone() {
        requests.add_entry(&traffic.entries[index], (traffic.model_of)(index));
    }
    if !traffic.primers.is_empty() {
        let models: AHashSet<_> = traffic.measured.clone().map(traffic.model_of).collect();
        for model in models {
            traffic.primers.iter().for_each(|primer| requests.add_primer(primer, model));
        }
    }
    let first_measured = requests.reuse.len();
    for index in traffic.measured.clone() {
        requests.add_entry(&traffic.entries[index], (traffic.model_of)(index));
    }
    let mut reuse = requests.finish();
    reuse.drain(..first_measured);
    reuse
}

/// Prompts share a prefix only within one of these. A chat template writes the tools before the messages.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Namespace<'a> {
    model: Option<&'a str>,
    tools: Option<&'a Value>,
}

impl<'a> Namespace<'a> {
    fn new(model: Option<&'a str>, extra: Option<&'a Map<String, Value>>) -> Self {
        Self { model, tools: extra.and_then(|extra| extra.get("tools")) }
    }
}

/// The prompts of one namespace.
#[derive(Default)]
struct Prompts<'a> {
    texts: Vec<PromptText<'a>>,
    /// What else is known about each of `texts`.
    facts: Vec<TextFacts>,
    blocks: BlockCache,
}

#[derive(Clone, Copy)]
struct TextFacts {
    /// The request's position among all requests.
    position: usize,
    bytes: usize,
    /// The most tokens that the text can share with another, if it was generated to share just so many.
    declared_tokens: Option<u64>,
}

#[derive(Default)]
struct Requests<'a> {
    reuse: Vec<IdealReuse>,
    namespaces: HashMap<Namespace<'a>, Prompts<'a>, RandomState>,
}

impl<'a> Requests<'a> {
    fn add_entry(&mut self, entry: &'a Entry, model: Option<&'a str>) {
        let metadata = entry.metadata;
        // A trace's row with block ids declares its whole length, and only its text shows what it really shares.
        let is_declared = metadata.is_generated && metadata.shared_length < metadata.input_length;
        let declared_tokens = is_declared.then_some(metadata.reusable_length.max(metadata.shared_length).into());
        let Some(session) = &entry.details.session else {
            let namespace = Namespace::new(model, entry.details.extra.as_deref());
            return self.add_text(namespace, PromptText::of(&entry.prompt), metadata.input_length, declared_tokens);
        };

        let first_position = self.reuse.len();
        for (index, turn) in session.turns.iter().enumerate() {
            let namespace = Namespace::new(model, turn.extra.as_deref());
            let declared_tokens = declared_tokens.filter(|_| index == 0);
            match (&turn.input, turn.waits_for.first()) {
                (TurnInput::Whole(prompt), _) => {
                    self.add_text(namespace, PromptText::of(prompt), turn.input_length, declared_tokens);
                }
                (TurnInput::Delta(messages), None) => {
                    self.add_text(namespace, PromptText::of_messages(messages), turn.input_length, declared_tokens);
                }
                (TurnInput::Delta(_), Some(&earlier)) => {
                    let earlier = earlier as usize;
                    let reply_tokens = u64::from(session.turns[earlier].output_length);
                    self.add_continuation(turn, self.reuse[first_position + earlier].prompt_tokens + reply_tokens);
                }
                (TurnInput::Blocks(prompt), _) => self.add_blocks(namespace, prompt, turn.input_length),
            }
        }
    }

    /// A primer has all of the prefix that the entries declare.
    fn add_primer(&mut self, primer: &'a Entry, model: Option<&'a str>) {
        let namespace = Namespace::new(model, primer.details.extra.as_deref());
        self.add_text(namespace, PromptText::of(&primer.prompt), primer.metadata.input_length, Some(u64::MAX));
    }

    fn add_text(&mut self, namespace: Namespace<'a>, text: PromptText<'a>, tokens: u32, declared_tokens: Option<u64>) {
        // Most generated prompts share nothing, and need not be sorted.
        if declared_tokens != Some(0) {
            let prompts = self.namespaces.entry(namespace).or_default();
            prompts.facts.push(TextFacts { position: self.reuse.len(), bytes: text.byte_length(), declared_tokens });
            prompts.texts.push(text);
        }
        self.reuse.push(IdealReuse { prompt_tokens: tokens.into(), cached_tokens: 0, assumes_full_replies: false });
    }

    fn add_continuation(&mut self, turn: &Turn, history_tokens: u64) {
        let prompt_tokens = history_tokens + u64::from(turn.input_length);
        self.reuse.push(IdealReuse { prompt_tokens, cached_tokens: history_tokens, assumes_full_replies: true });
    }

    fn add_blocks(&mut self, namespace: Namespace<'a>, prompt: &BlockPrompt, tokens: u32) {
        let held_blocks = self.namespaces.entry(namespace).or_default().blocks.insert(prompt.block_keys());
        let prompt_tokens = u64::from(tokens);
        let cached_tokens = prompt_tokens.min(held_blocks * u64::from(prompt.block_tokens()));
        self.reuse.push(IdealReuse { prompt_tokens, cached_tokens, assumes_full_replies: false });
    }

    /// Compares the texts, which can be done only once all are known.
    fn finish(mut self) -> Vec<IdealReuse> {
        for Prompts { texts, facts, .. } in self.namespaces.into_values() {
            for (own, prefix) in facts.iter().zip(longest_earlier_prefixes(&texts)) {
                if let Some(prefix) = prefix {
                    let tokens = common_tokens(&self.reuse, *own, facts[prefix.earlier_index], prefix.bytes);
                    self.reuse[own.position].cached_tokens = tokens;
                }
            }
        }
        self.reuse
    }
}

/// Returns the tokens in the bytes with which two texts start. Where no length gives them, they are taken in proportion.
fn common_tokens(reuse: &[IdealReuse], own: TextFacts, earlier: TextFacts, common_bytes: usize) -> u64 {
    let own_tokens = reuse[own.position].prompt_tokens;
    if common_bytes == own.bytes {
        return own_tokens;
    }
    if common_bytes == earlier.bytes {
        return reuse[earlier.position].prompt_tokens.min(own_tokens);
    }
    let estimate = own_tokens * common_bytes as u64 / own.bytes as u64;
    let declared = own.declared_tokens.zip(earlier.declared_tokens).map(|(own, earlier)| own.min(earlier));
    match declared {
        // Two texts with prefixes of different groups have far less in common than they declare.
        Some(declared) if 2 * estimate >= declared => declared.min(own_tokens),
        _ => estimate,
    }
}

/// The blocks that a cache holds. Each is one hash, of its own key and of all keys before it in its prompt.
#[derive(Default)]
struct BlockCache {
    prefixes: AHashSet<u64>,
    hasher: RandomState,
}

impl BlockCache {
    /// Adds a prompt's blocks, and returns how many of them were already held.
    fn insert(&mut self, keys: impl Iterator<Item = u64>) -> u64 {
        let mut prefix = 0;
        let mut held_blocks = 0;
        for key in keys {
            prefix = self.hasher.hash_one([prefix, key]);
            held_blocks += u64::from(!self.prefixes.insert(prefix));
        }
        held_blocks
    }
}

#[cfg(test)]
mod tests;
