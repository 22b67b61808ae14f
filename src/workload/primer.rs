//! Builds the primers: the requests that put the shared prefixes into a server's cache under `cache: primed`.

use std::{collections::BTreeMap, ops::Range};

use super::{
    entry::{Entry, EntryDetails, EntryMetadata},
    population::Population,
};
use crate::{
    error::Result,
    request::{Message, Prompt},
    text::Tokenizer,
};

/// A request that holds only the longest shared prefix of one group.
pub(crate) struct Primer {
    /// The index of the entry that the prefix was taken from.
    pub entry_index: usize,
    pub request: Entry,
}

/// Builds a primer for each prefix that the entries on these `lines` of the population are declared to share.
pub(crate) fn build_primers(
    population: &Population,
    lines: Range<usize>,
    tokenizer: &Tokenizer,
) -> Result<Vec<Primer>> {
    let entries = &population.entries[lines];
    let mut longest_by_group = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        let Some(group) = entry.metadata.prefix_group else { continue };
        // Each class numbers its own groups, and each model has a cache of its own.
        let longest = longest_by_group.entry((&entry.details.class, &entry.details.model, group)).or_insert(index);
        if entry.metadata.shared_length > entries[*longest].metadata.shared_length {
            *longest = index;
        }
    }

    let mut primers = Vec::new();
    for entry_index in longest_by_group.into_values() {
        let request = primer_request(population, &entries[entry_index], tokenizer)?;
        primers.extend(request.map(|request| Primer { entry_index, request }));
    }
    Ok(primers)
}

/// Returns a request with the prefix that an entry shares, if it shares one.
fn primer_request(population: &Population, entry: &Entry, tokenizer: &Tokenizer) -> Result<Option<Entry>> {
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
    // A generated entry has only the fields of its class, which may change the chat template or the state.
    let extra = entry.details.extra.clone().filter(|_| entry.metadata.is_generated && entry.details.class.is_some());
    let model = entry.details.model.clone();
    let details = EntryDetails { class: entry.details.class.clone(), model, extra, ..EntryDetails::default() }.into();
    Ok(Some(Entry { details, ..Entry::new("primer", prompt, 1, metadata) }))
}
