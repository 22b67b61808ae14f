//! A frozen population: its entries, its slices and its digests.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io::Write,
    ops::Range,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::{compose::Words, layout::PopulationLayout};
use crate::{digest::Hasher, request::Prompt};

/// One line of a frozen population: one request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab population entry")]
pub(crate) struct Entry {
    /// The entry's name.
    pub session_id: String,
    /// The most tokens to generate.
    #[schemars(range(min = 1))]
    pub output_length: u32,
    #[serde(flatten)]
    pub prompt: Prompt,
    /// When `load.trace` sends it, in milliseconds. Only differences count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Number>,
    /// Merged into the request's body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Box<Map<String, Value>>>,
    #[serde(skip)]
    pub facts: EntryMetadata,
}

/// What is known of an entry beside its frozen bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct EntryMetadata {
    /// The prompt's length under the spec's tokenizer.
    pub input_length: u32,
    /// How much of that it is meant to share with other entries.
    pub shared_length: u32,
    /// How much of it a cache may rightly have from the entries before it.
    pub reusable_length: u32,
    /// Its line in the source's file, or 0.
    pub line: u32,
    /// Whether inferlab made up the prompt's text, which may then be salted.
    pub is_generated: bool,
}

impl Entry {
    pub fn new(session_id: String, prompt: Prompt, output_length: u32, facts: EntryMetadata) -> Self {
        Self { session_id, output_length, prompt, timestamp: None, extra: None, facts }
    }

    /// The entry's bytes in the frozen file, which its digests are taken over.
    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("an entry is plain data");
        line.push(b'\n');
        line
    }

    /// A field that the entry adds to its request.
    pub fn extra_field(&self, name: &str) -> Option<&Value> {
        self.extra.as_ref()?.get(name)
    }

    /// How a message names it.
    pub fn label(&self) -> String {
        let name = crate::text::excerpt(&self.session_id, 60);
        if self.facts.line == 0 {
            format!("entry {name}")
        } else {
            format!("entry {name}, from line {} of the source", self.facts.line)
        }
    }

    pub fn milliseconds(&self) -> Option<f64> {
        self.timestamp.as_ref()?.as_f64()
    }
}

/// What a source gives: its entries, how they are cut into slices, and where they came from.
pub(super) struct SourceOutput {
    pub entries: Vec<Entry>,
    /// Each slice's warm-up and measured entries.
    pub sizes: Vec<(usize, usize)>,
    pub provenance: Provenance,
    /// The words that its generated prompts are made of, if they are made of words.
    pub words: Option<Words>,
}

#[derive(Default)]
pub(crate) struct Provenance {
    /// The digest of the dataset, the replayed file or the corpus.
    pub sha256: Option<String>,
    /// Rows that were passed over, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// The fields of the chosen rows that were not used.
    pub ignored_fields: BTreeSet<String>,
}

pub(crate) struct Population {
    pub entries: Vec<Entry>,
    pub slices: Vec<Slice>,
    /// Each case of the first repeat, then of the second, and so on.
    pub rounds: Vec<Round>,
    /// `sha256sum` of the frozen file.
    pub sha256: String,
    pub provenance: Provenance,
    /// Finding a tokenizer's words is slow, so they are kept for salting.
    pub(super) words: Option<Arc<Words>>,
}

pub(crate) struct Slice {
    pub entries: Range<usize>,
    pub sha256: String,
}

/// One case of one repeat, and the entries that it sends.
pub(crate) struct Round {
    pub case: usize,
    pub repeat: u32,
    pub slice: usize,
    pub warmup: Range<usize>,
    pub measured: Range<usize>,
}

impl Population {
    pub(super) fn new(
        SourceOutput { entries, sizes, provenance, words }: SourceOutput,
        layout: &PopulationLayout,
    ) -> Self {
        let (mut slices, mut whole, mut start) = (Vec::new(), Hasher::default(), 0);
        for (warmup, measured) in sizes {
            let (range, mut own) = (start..start + warmup + measured, Hasher::default());
            for line in entries[range.clone()].iter().map(Entry::line) {
                own.update(&line);
                whole.update(&line);
            }
            start = range.end;
            slices.push(Slice { entries: range, sha256: own.finish() });
        }
        Self {
            entries,
            rounds: layout.rounds(&slices),
            slices,
            sha256: whole.finish(),
            provenance,
            words: words.map(Arc::new),
        }
    }

    /// Whether the entries are meant to share prefixes. A frozen file does not say, but its contents
    /// show it: a system message that all start with, or prompts with the same long opening.
    pub fn shares_prefixes(&self) -> bool {
        const OPENING_BYTES: usize = 512;
        let system = |entry: &Entry| match &entry.prompt {
            Prompt::Chat(messages) => {
                messages.first().filter(|first| first.role == "system").map(|first| first.text().into_owned())
            }
            Prompt::Text(_) => None,
        };
        let first = self.entries.first().and_then(system);
        let is_common = |entry| {
            system(entry)
                .zip(first.as_ref())
                .is_some_and(|(own, first)| own.starts_with(first) || first.starts_with(&own))
        };
        let mut openings = HashSet::new();
        let repeats_opening = |entry: &'_ Entry| matches!(&entry.prompt, Prompt::Text(text) if text.as_bytes().get(..OPENING_BYTES).is_some_and(|opening| !openings.insert(opening.to_vec())));
        self.entries.iter().any(|entry| entry.facts.shared_length > 0)
            || (self.entries.len() > 1 && self.entries.iter().all(is_common))
            || self.entries.iter().any(repeats_opening)
    }

    pub fn write(&self, out: &mut dyn Write) -> std::io::Result<()> {
        self.entries.iter().try_for_each(|entry| out.write_all(&entry.line()))
    }
}
