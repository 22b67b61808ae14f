//! A frozen population: its entries, its slices and its digests.

use std::{io::Write, ops::Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{digest::Hasher, record::Phase, request::Prompt};

/// One line of a frozen population: one request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab population entry")]
pub(crate) struct Entry {
    /// A name that no other entry of the file has.
    pub session_id: String,
    /// The most tokens to generate.
    #[schemars(range(min = 1))]
    pub output_length: u32,
    #[serde(flatten)]
    pub prompt: Prompt,
    /// The prompt's length under the spec's tokenizer.
    #[serde(skip)]
    pub input_length: u32,
}

impl Entry {
    /// The entry's bytes in the frozen file, which its digests are taken over.
    fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("an entry is plain data");
        line.push(b'\n');
        line
    }
}

pub(crate) struct Population {
    pub entries: Vec<Entry>,
    pub slices: Vec<Slice>,
    /// `sha256sum` of the frozen file.
    pub sha256: String,
}

/// The entries of one case of one repeat.
pub(crate) struct Slice {
    pub warmup: Range<usize>,
    pub measured: Range<usize>,
    pub sha256: String,
}

impl Slice {
    pub fn phase(&self, phase: Phase) -> Range<usize> {
        if phase == Phase::Warmup { self.warmup.clone() } else { self.measured.clone() }
    }
}

impl Population {
    /// From each slice's warm-up and measured entries.
    pub fn new(parts: Vec<(Vec<Entry>, Vec<Entry>)>) -> Self {
        let (mut entries, mut slices, mut whole) = (Vec::new(), Vec::new(), Hasher::default());
        for (warmup, measured) in parts {
            let (start, middle, mut own) = (entries.len(), entries.len() + warmup.len(), Hasher::default());
            entries.extend(warmup.into_iter().chain(measured));
            for line in entries[start..].iter().map(Entry::line) {
                own.update(&line);
                whole.update(&line);
            }
            slices.push(Slice { warmup: start..middle, measured: middle..entries.len(), sha256: own.finish() });
        }
        Self { entries, slices, sha256: whole.finish() }
    }

    pub fn write(&self, out: &mut dyn Write) -> std::io::Result<()> {
        self.entries.iter().try_for_each(|entry| out.write_all(&entry.line()))
    }
}
