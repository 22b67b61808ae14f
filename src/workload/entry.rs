//! One request of a population, and its line in a frozen file.

use std::sync::Arc;

use serde_json::{Map, Number, Value};

use super::session::Session;
use crate::{
    request::{ExpectedAnswer, Prompt},
    text::excerpt,
};

/// One request, or one session. `FrozenLine` is its form in a file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    /// The entry's name.
    pub session_id: String,
    /// The most tokens to generate. It is 0 for a `batch`, and at least 1 otherwise.
    pub output_length: u32,
    pub prompt: Prompt,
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
    /// All turns, if the entry is a session. The fields above then describe the first of them.
    pub session: Option<Arc<Session>>,
    pub metadata: EntryMetadata,
}

/// What is known about an entry but is not written to the frozen file. All lengths are in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct EntryMetadata {
    /// The length of the prompt under the spec's tokenizer. A batch's query counts once for each document.
    pub input_length: u32,
    /// The length of a batch's longest input, together with its query.
    pub longest_batch_input: Option<u32>,
    /// The length of the prefix that the prompt is meant to share with other entries.
    pub shared_length: u32,
    /// Which of its source's declared prefixes the prompt starts with.
    pub prefix_group: Option<u32>,
    /// The length of the prefix that a server's cache may legitimately hold from earlier entries.
    pub reusable_length: u32,
    /// The entry's line in the source's file, or 0 if it does not come from a file.
    pub source_line: u32,
    /// Whether inferlab generated the prompt's text. Only generated text may be salted.
    pub is_generated: bool,
}

impl Entry {
    pub fn new(session_id: String, prompt: Prompt, output_length: u32, metadata: EntryMetadata) -> Self {
        Self {
            session_id,
            output_length,
            prompt,
            timestamp: None,
            extra: None,
            class: None,
            model: None,
            expected_answer: None,
            session: None,
            metadata,
        }
    }

    /// Returns a field that the entry adds to its request's body.
    pub fn extra_field(&self, name: &str) -> Option<&Value> {
        self.extra.as_ref()?.get(name)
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
        self.timestamp.as_ref()?.as_f64()
    }
}
