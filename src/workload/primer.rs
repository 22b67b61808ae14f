//! Builds the primer: the request that puts the shared prefix into a server's cache under `cache: primed`.

use std::ops::Range;

use super::{
    entry::{Entry, EntryMetadata},
    population::Population,
    sharing,
};
use crate::{
    error::Result,
    request::{Message, Prompt},
    text::Tokenizer,
};

/// A request that holds only the longest shared prefix.
pub(crate) struct Primer {
    /// The index of the entry that the prefix was taken from.
    pub entry_index: usize,
    pub request: Entry,
}

/// Builds the primer for the entries on these `lines` of the population.
///
/// Returns `None` if no entry shares a prefix.
pub(crate) fn build_primer(
    population: &Population,
    lines: Range<usize>,
    tokenizer: &Tokenizer,
) -> Result<Option<Primer>> {
    let entries = &population.entries[lines];
    let Some(entry_index) = sharing::index_of_longest_shared_prefix(entries) else { return Ok(None) };
    let entry = &entries[entry_index];
    let shared_length = entry.metadata.shared_length as usize;
    if shared_length == 0 {
        return Ok(None);
    }

    let prompt = match &entry.prompt {
        Prompt::Text(text) => {
            // Generated words are counted without the tokenizer, which may be a server's.
            let word_list =
                population.word_list.as_ref().filter(|_| entry.metadata.is_generated && !tokenizer.has_vocabulary());
            let words =
                word_list.and_then(|list| Some(list.join(&list.leading_words(text, list.word_count(shared_length))?)));
            match words {
                Some(words) => Prompt::Text(words),
                None => Prompt::Text(tokenizer.prefix_with_tokens(text, shared_length)?.into()),
            }
        }
        // Most chat templates refuse a conversation without a user message.
        Prompt::Chat(messages) => Prompt::Chat(vec![messages[0].clone(), Message::new("user", ".")]),
        Prompt::Batch(_) => return Ok(None),
    };
    let metadata =
        EntryMetadata { input_length: tokenizer.count_prompt_tokens(&prompt)? as u32, ..EntryMetadata::default() };
    let request = Entry::new("primer".into(), prompt, 1, metadata);
    Ok(Some(Primer { entry_index, request }))
}
