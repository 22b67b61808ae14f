//! One request of a population, and its line in a frozen file.

use std::{
    num::NonZeroU32,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use compact_str::CompactString;
use serde_json::{Map, Number, Value};

use super::session::Session;
use crate::{
    request::{ExpectedAnswer, Prompt},
    text::excerpt,
};

/// One request, or one session. `FrozenLine` is its form in a file.
///
/// A population may have millions of entries, so this type is kept small.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    /// The entry's name.
    pub session_id: CompactString,
    /// The most tokens to generate. It is 0 for a `batch`, and at least 1 otherwise.
    pub output_length: u32,
    pub prompt: Prompt,
    pub details: SparseDetails,
    pub metadata: EntryMetadata,
}

/// The parts of an entry that many populations have no use for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EntryDetails {
    /// When `load.trace` sends it, in milliseconds. Only differences count.
    pub timestamp: Option<Number>,
    /// Merged into the request's body.
    pub extra: Option<Box<Map<String, Value>>>,
    /// The traffic class that it belongs to.
    pub class: Option<String>,
    /// The model to ask for, in place of `target.model`.
    pub model: Option<String>,
    /// The answer that the `accuracy` check expects. A session has none.
    pub expected_answer: Option<Box<ExpectedAnswer>>,
    /// All turns, if the entry is a session. Its other fields then describe the first of them.
    pub session: Option<Arc<Session>>,
}

/// `EntryDetails` that take only a pointer until one of them is written.
#[derive(Clone, Debug, Default)]
pub(crate) struct SparseDetails(Option<Box<EntryDetails>>);

impl Deref for SparseDetails {
    type Target = EntryDetails;

    fn deref(&self) -> &EntryDetails {
        static EMPTY: EntryDetails = EntryDetails {
            timestamp: None,
            extra: None,
            class: None,
            model: None,
            expected_answer: None,
            session: None,
        };
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl DerefMut for SparseDetails {
    fn deref_mut(&mut self) -> &mut EntryDetails {
        self.0.get_or_insert_default()
    }
}

impl From<EntryDetails> for SparseDetails {
    fn from(details: EntryDetails) -> Self {
        Self((details != EntryDetails::default()).then(|| Box::new(details)))
    }
}

impl PartialEq for SparseDetails {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

/// What is known about an entry but is not written to the frozen file. All lengths are in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct EntryMetadata {
    /// The length of the prompt under the spec's tokenizer. A batch's query counts once for each document.
    pub input_length: u32,
    /// The length of a batch's longest input, together with its query.
    pub longest_batch_input: Option<NonZeroU32>,
    /// The length of the prefix that the prompt is meant to share with other entries.
    pub shared_length: u32,
    /// Which of its source's declared prefixes the prompt starts with.
    pub prefix_group: Option<PrefixGroup>,
    /// The length of the prefix that a server's cache may legitimately hold from earlier entries.
    pub reusable_length: u32,
    /// The entry's line in the source's file, or 0 if it does not come from a file.
    pub source_line: u32,
    /// Whether inferlab generated the prompt's text. Only generated text may be salted.
    pub is_generated: bool,
}

/// One of a source's declared prefixes. It is counted from 1, so that an `Option` of it takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PrefixGroup(NonZeroU32);

impl PrefixGroup {
    pub fn from_index(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }
}

impl Entry {
    pub fn new(session_id: &str, prompt: Prompt, output_length: u32, metadata: EntryMetadata) -> Self {
        // A text that was built piece by piece has spare room, which a copy does not.
        let prompt = match prompt {
            Prompt::Text(text) if text.capacity() > text.len() => Prompt::Text(text.as_str().into()),
            other => other,
        };
        Self { session_id: session_id.into(), output_length, prompt, details: SparseDetails::default(), metadata }
    }

    /// Returns a field that the entry adds to its request's body.
    pub fn extra_field(&self, name: &str) -> Option<&Value> {
        self.details.extra.as_ref()?.get(name)
    }

    /// Returns the words by which an error message refers to the entry.
    pub fn label(&self) -> String {
        let name = excerpt(&self.session_id, 60);
        match self.metadata.source_line {
            0 => format!("entry {name}"),
            line => format!("entry {name}, from line {line} of the source"),
        }
    }

    /// Returns the entry's timestamp in milliseconds.
    pub fn timestamp_ms(&self) -> Option<f64> {
        self.details.timestamp.as_ref()?.as_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_entries_take_about_a_hundred_megabytes() {
        assert!(size_of::<Entry>() <= 96, "{}", size_of::<Entry>());
    }
}
