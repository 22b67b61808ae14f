//! Measures the prefixes that prompts have in common, which are what a prefix cache can reuse.

use std::{borrow::Cow, iter};

use rayon::prelude::*;

use super::entry::Entry;
use crate::request::Prompt;

/// Returns the number of leading tokens that two sequences have in common.
pub(super) fn common_prefix_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The text of an entry's prompt. These sort alphabetically, and equal prompts by their index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PromptText<'a> {
    /// The whole text, or the text of each message, in the order in which a model reads them.
    parts: Vec<Cow<'a, str>>,
    entry_index: usize,
}

impl<'a> PromptText<'a> {
    fn new(entry_index: usize, entry: &'a Entry) -> Self {
        let parts = match &entry.prompt {
            Prompt::Text(text) => vec![text.into()],
            Prompt::Chat(messages) => messages.iter().map(|message| message.text()).collect(),
            Prompt::Batch(batch) => batch.texts().map(Cow::from).collect(),
        };
        Self { parts, entry_index }
    }

    fn byte_length(&self) -> usize {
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

/// Returns, for each entry, how many tokens a cache can hold from the entries before it, as estimated from their bytes.
///
/// A prefix that all entries have, such as a system prompt, counts for the first entry too.
pub(super) fn reusable_tokens(entries: &[Entry]) -> Vec<u32> {
    let mut sorted: Vec<_> = entries.iter().enumerate().map(|(index, entry)| PromptText::new(index, entry)).collect();
    sorted.par_sort_unstable();
    let common_with_next: Vec<usize> =
        sorted.par_windows(2).map(|pair| pair[0].common_prefix_bytes(&pair[1])).collect();
    let common_to_all = if entries.len() > 2 { common_with_next.iter().copied().min().unwrap_or(0) } else { 0 };

    let mut reusable_bytes = vec![common_to_all; entries.len()];
    raise_to_nearest_earlier_entry(&mut reusable_bytes, sorted.iter(), common_with_next.iter().copied());
    raise_to_nearest_earlier_entry(&mut reusable_bytes, sorted.iter().rev(), common_with_next.iter().copied().rev());

    let mut tokens = vec![0; entries.len()];
    for prompt in &sorted {
        let index = prompt.entry_index;
        let input_length = u64::from(entries[index].metadata.input_length);
        tokens[index] = (input_length * reusable_bytes[index] as u64 / prompt.byte_length().max(1) as u64) as u32;
    }
    tokens
}

/// Raises each entry's `reusable_bytes` to what it shares with the nearest prompt before it in `sorted` that is also
/// sent before it. No other earlier entry on that side of it in alphabetical order can share more.
///
/// `common_with_next` has the bytes that each prompt of `sorted` shares with the next one.
fn raise_to_nearest_earlier_entry<'a>(
    reusable_bytes: &mut [usize],
    sorted: impl Iterator<Item = &'a PromptText<'a>>,
    common_with_next: impl Iterator<Item = usize>,
) {
    /// An entry on the stack. It is sent later than the one below it.
    struct StackedEntry {
        entry_index: usize,
        common_with_below: usize,
    }

    let common_with_previous = iter::once(0).chain(common_with_next);
    let mut stack: Vec<StackedEntry> = Vec::new();
    for (prompt, mut common) in sorted.zip(common_with_previous) {
        let entry_index = prompt.entry_index;
        while let Some(later) = stack.pop_if(|top| top.entry_index > entry_index) {
            common = common.min(later.common_with_below);
        }
        reusable_bytes[entry_index] = reusable_bytes[entry_index].max(common);
        stack.push(StackedEntry { entry_index, common_with_below: common });
    }
}
