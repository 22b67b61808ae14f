//! Builds the primer: the request that puts the shared prefix into a server's cache under `cache: primed`.

use super::{
    entry::{Entry, EntryMetadata},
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

/// Builds the primer for these entries.
///
/// Returns `None` if no entry shares a prefix.
pub(crate) fn build_primer(entries: &[Entry], tokenizer: &Tokenizer) -> Result<Option<Primer>> {
    let Some(entry_index) = sharing::index_of_longest_shared_prefix(entries) else { return Ok(None) };
    let entry = &entries[entry_index];
    let shared_length = entry.metadata.shared_length as usize;
    if shared_length == 0 {
        return Ok(None);
    }

    let prompt = match &entry.prompt {
        Prompt::Text(text) => {
            let tokens = tokenizer.encode_with_offsets(text)?;
            let prefix_end = tokens.get(shared_length).map_or(text.len(), |token| token.offset);
            Prompt::Text(text[..prefix_end].into())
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
