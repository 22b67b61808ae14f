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

/// For each entry, the tokens that a cache can have from the entries before it, estimated from their bytes.
///
/// A prefix that all entries have, such as a system prompt, counts for the first entry too.
pub(super) fn reusable_tokens(entries: &[Entry]) -> Vec<u32> {
    let mut sorted: Vec<_> = entries.iter().map(|entry| parts(&entry.prompt)).zip(0usize..).collect();
    sorted.par_sort_unstable();
    let common: Vec<usize> = sorted.par_windows(2).map(|pair| common_bytes(&pair[0].0, &pair[1].0)).collect();
    let in_all = common.iter().copied().min().filter(|_| entries.len() > 2).unwrap_or(0);

    let mut bytes = vec![in_all; entries.len()];
    let indices = || sorted.iter().map(|(_, index)| *index);
    note_earlier_neighbours(indices(), common.iter().copied(), &mut bytes);
    note_earlier_neighbours(indices().rev(), common.iter().copied().rev(), &mut bytes);

    let mut tokens = vec![0; entries.len()];
    for (parts, index) in &sorted {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let input_length = u64::from(entries[*index].facts.input_length);
        tokens[*index] = (input_length * bytes[*index] as u64 / length.max(1) as u64) as u32;
    }
    tokens
}

/// Raises each entry's `bytes` to what it shares with the nearest earlier entry on one side of it in alphabetical order.
///
/// No earlier entry on that side shares more. `common` has the bytes that each entry shares with the next in that order.
fn note_earlier_neighbours(
    indices: impl Iterator<Item = usize>,
    common: impl Iterator<Item = usize>,
    bytes: &mut [usize],
) {
    // Each entry on the stack is later than the one below it, and is stored with the bytes that the two share.
    let mut stack: Vec<(usize, usize)> = Vec::new();
    for (index, mut shared) in indices.zip([0].into_iter().chain(common)) {
        while let Some((_, shared_below)) = stack.pop_if(|(other, _)| *other > index) {
            shared = shared.min(shared_below);
        }
        bytes[index] = bytes[index].max(shared);
        stack.push((index, shared));
    }
}
