//! Measures the prefixes that prompts have in common, which are what a prefix cache can reuse.

use std::{borrow::Cow, iter};

use rayon::prelude::*;

use super::entry::Entry;
use crate::request::{Message, Prompt};

/// The text of a prompt. These sort alphabetically.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PromptText<'a> {
    /// The whole text, or the text of each message, in the order in which a model reads them.
    parts: Vec<Cow<'a, str>>,
}

impl<'a> PromptText<'a> {
    pub fn of(prompt: &'a Prompt) -> Self {
        match prompt {
            Prompt::Text(text) => Self { parts: vec![text.into()] },
            Prompt::Chat(messages) => Self::of_messages(messages),
            Prompt::Batch(batch) => Self { parts: batch.texts().map(Cow::from).collect() },
        }
    }

    pub fn of_messages(messages: &'a [Message]) -> Self {
        Self { parts: messages.iter().map(Message::text).collect() }
    }

    pub fn byte_length(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }

    fn common_prefix_bytes(&self, other: &Self) -> usize {
        let mut bytes = 0;
        for (part, other_part) in self.parts.iter().zip(&other.parts) {
            if part != other_part {
                return bytes + part.bytes().zip(other_part.bytes()).take_while(|(a, b)| a == b).count();
            }
            bytes += part.len();
        }
        bytes
    }
}

/// The prefix that a text has in common with an earlier one.
#[derive(Clone, Copy)]
pub(super) struct EarlierPrefix {
    pub earlier_index: usize,
    pub bytes: usize,
}

/// Returns, for each entry, how many tokens a cache can hold from the entries before it, as estimated from their bytes.
///
/// A prefix that all entries have, such as a system prompt, counts for the first entry too.
pub(super) fn reusable_tokens(entries: &[Entry]) -> Vec<u32> {
    let texts: Vec<_> = entries.iter().map(|entry| PromptText::of(&entry.prompt)).collect();
    let common_to_all = match &texts[..] {
        [first, others @ ..] if others.len() > 1 => {
            others.par_iter().map(|other| first.common_prefix_bytes(other)).min().unwrap_or(0)
        }
        _ => 0,
    };

    let mut tokens = Vec::with_capacity(entries.len());
    for ((entry, text), prefix) in entries.iter().zip(&texts).zip(longest_earlier_prefixes(&texts)) {
        let reusable_bytes = prefix.map_or(0, |prefix| prefix.bytes).max(common_to_all);
        let input_length = u64::from(entry.metadata.input_length);
        tokens.push((input_length * reusable_bytes as u64 / text.byte_length().max(1) as u64) as u32);
    }
    tokens
}

/// Returns, for each text, the longest prefix that it has in common with any text before it.
pub(super) fn longest_earlier_prefixes(texts: &[PromptText]) -> Vec<Option<EarlierPrefix>> {
    let mut sorted: Vec<usize> = (0..texts.len()).collect();
    sorted.par_sort_unstable_by_key(|&index| (&texts[index], index));
    let common_with_next: Vec<usize> =
        sorted.par_windows(2).map(|pair| texts[pair[0]].common_prefix_bytes(&texts[pair[1]])).collect();

    let mut prefixes = vec![None; texts.len()];
    raise_to_nearest_earlier_text(&mut prefixes, sorted.iter().copied(), common_with_next.iter().copied());
    raise_to_nearest_earlier_text(&mut prefixes, sorted.iter().copied().rev(), common_with_next.iter().copied().rev());
    prefixes
}

/// Raises each text's prefix to what it shares with the nearest text before it in `sorted` that is also sent before it.
/// No other earlier text on that side of it in alphabetical order can share more.
///
/// `common_with_next` has the bytes that each text of `sorted` shares with the next one.
fn raise_to_nearest_earlier_text(
    prefixes: &mut [Option<EarlierPrefix>],
    sorted: impl Iterator<Item = usize>,
    common_with_next: impl Iterator<Item = usize>,
) {
    /// A text on the stack. It is sent later than the one below it.
    struct StackedText {
        index: usize,
        common_with_below: usize,
    }

    let common_with_previous = iter::once(0).chain(common_with_next);
    let mut stack: Vec<StackedText> = Vec::new();
    for (index, mut common) in sorted.zip(common_with_previous) {
        while let Some(later) = stack.pop_if(|top| top.index > index) {
            common = common.min(later.common_with_below);
        }
        if let Some(earlier) = stack.last()
            && common > prefixes[index].map_or(0, |prefix| prefix.bytes)
        {
            prefixes[index] = Some(EarlierPrefix { earlier_index: earlier.index, bytes: common });
        }
        stack.push(StackedText { index, common_with_below: common });
    }
}
