//! Measures how much of each prompt is also the start of another, which is what a prefix cache can reuse.

use std::borrow::Cow;

use rayon::prelude::*;

use super::Entry;
use crate::request::Prompt;

/// A prompt's text in the order in which a model reads it.
fn parts(prompt: &Prompt) -> Vec<Cow<'_, str>> {
    match prompt {
        Prompt::Text(text) => vec![text.into()],
        Prompt::Chat(messages) => messages.iter().map(|message| message.text()).collect(),
    }
}

fn common_bytes(one: &[Cow<str>], other: &[Cow<str>]) -> usize {
    let equal_parts = one.iter().zip(other).take_while(|(one, other)| one == other).count();
    let next = one.get(equal_parts).zip(other.get(equal_parts));
    let within_next = next.map_or(0, |(one, other)| one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count());
    one[..equal_parts].iter().map(|part| part.len()).sum::<usize>() + within_next
}

/// The tokens that an entry shares with others, estimated from their bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Shared {
    /// The longest prefix that it shares with any other entry.
    pub with_any: u32,
    /// The prefix that it shares with the entry before it in alphabetical order. Their sum is all that a cache can save.
    pub with_previous: u32,
}

/// What each of `entries` shares with the others.
pub(super) fn measure(entries: &[Entry]) -> Vec<Shared> {
    let mut sorted: Vec<_> = entries.iter().map(|entry| parts(&entry.prompt)).zip(0usize..).collect();
    sorted.par_sort_unstable();
    // The longest prefix that a text shares is shared with one of its two neighbours in order.
    let common: Vec<usize> = sorted.par_windows(2).map(|pair| common_bytes(&pair[0].0, &pair[1].0)).collect();
    let mut shared = vec![Shared::default(); entries.len()];
    for (place, (parts, index)) in sorted.iter().enumerate() {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        let tokens = |common: usize| {
            (u64::from(entries[*index].facts.input_length) * common as u64 / bytes.max(1) as u64) as u32
        };
        let before = place.checked_sub(1).map_or(0, |previous| common[previous]);
        let after = common.get(place).copied().unwrap_or(0);
        shared[*index] = Shared { with_any: tokens(before.max(after)), with_previous: tokens(before) };
    }
    shared
}
