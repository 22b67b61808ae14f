//! A population: all entries of a run, cut into slices, with their digests.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashSet},
    io::{self, Write},
    ops::Range,
    sync::Arc,
};

use super::{
    compose::WordList,
    entry::Entry,
    layout::{self, PopulationLayout, Round, SliceSize},
};
use crate::{digest::Hasher, request::Prompt};

/// Two text prompts that start with this many equal bytes are taken to share a prefix on purpose.
const MIN_DELIBERATE_PREFIX_BYTES: usize = 512;
/// A class whose prompts have more than this share of their tokens in common is taken to share them on purpose.
const MIN_DELIBERATE_CLASS_SHARE: f64 = 0.2;

/// What a source returns: its entries, how they are cut into slices, and where they came from.
pub(super) struct SourceOutput {
    pub entries: Vec<Entry>,
    pub slice_sizes: Vec<SliceSize>,
    pub provenance: Provenance,
    /// The word list that the prompts were generated from, if they were.
    pub word_list: Option<WordList>,
}

/// The file that a population came from, and what was left out of it.
#[derive(Default)]
pub(crate) struct Provenance {
    /// The digest of the dataset, the replayed file or the corpus.
    pub sha256: Option<String>,
    /// The same for each class that has a file, by the class's name.
    pub class_sha256: BTreeMap<String, String>,
    /// The number of rows that were dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// The number of rows whose prompts were cut to the source's `max_input_tokens`.
    pub clipped: u64,
    /// The names of the fields of the selected rows that were not used.
    pub ignored_fields: BTreeSet<String>,
}

/// Every request of a run.
pub(crate) struct Population {
    pub entries: Vec<Entry>,
    pub slices: Vec<Slice>,
    /// One round for each case of the first repeat, then for each case of the second, and so on.
    pub rounds: Vec<Round>,
    /// What `sha256sum` prints for the frozen file.
    pub sha256: String,
    pub provenance: Provenance,
    /// The source's word list, which is kept for salting because it is slow to build.
    pub(super) word_list: Option<Arc<WordList>>,
}

/// A range of the population's entries: some for warm-up, followed by the measured ones.
pub(crate) struct Slice {
    pub entries: Range<usize>,
    pub sha256: String,
}

impl Population {
    pub(super) fn new(output: SourceOutput, layout: &PopulationLayout) -> Self {
        let SourceOutput { entries, slice_sizes, provenance, word_list } = output;

        let mut slices = Vec::new();
        let mut population_hasher = Hasher::default();
        for range in layout::slice_ranges(&slice_sizes) {
            let mut slice_hasher = Hasher::default();
            for entry in &entries[range.clone()] {
                let line = entry.to_json_line();
                slice_hasher.update(&line);
                population_hasher.update(&line);
            }
            slices.push(Slice { entries: range, sha256: slice_hasher.finish() });
        }

        Self {
            entries,
            slices,
            rounds: layout.rounds(&slice_sizes),
            sha256: population_hasher.finish(),
            provenance,
            word_list: word_list.map(Arc::new),
        }
    }

    /// Whether the entries are meant to share prefixes.
    ///
    /// A frozen file does not declare this, so the prompts themselves are examined too.
    pub fn shares_prefixes(&self) -> bool {
        let is_declared = self.entries.iter().any(|entry| entry.metadata.shared_length > 0);
        is_declared
            || self.has_common_system_message()
            || self.has_long_common_prefix()
            || self.is_frozen_with_system_groups()
            || self.has_class_that_shares()
    }

    /// Whether a cache could hold much of some class's prompts. A frozen file does not say what each class shares.
    fn has_class_that_shares(&self) -> bool {
        let mut surplus_by_class: BTreeMap<&str, f64> = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| !entry.metadata.is_generated) {
            let Some(class) = &entry.details.class else { continue };
            let by_chance = MIN_DELIBERATE_CLASS_SHARE * f64::from(entry.metadata.input_length);
            *surplus_by_class.entry(class).or_default() += f64::from(entry.metadata.reusable_length) - by_chance;
        }
        surplus_by_class.values().any(|&surplus| surplus > 0.0)
    }

    /// Whether there are several entries, and each one's system message is a prefix or an extension of the first one's.
    fn has_common_system_message(&self) -> bool {
        let [first_entry, _, ..] = &self.entries[..] else { return false };
        let Some(first) = system_message(first_entry) else { return false };
        self.entries.iter().all(|entry| {
            system_message(entry).is_some_and(|other| other.starts_with(&*first) || first.starts_with(&*other))
        })
    }

    /// Whether the population is a whole frozen file, in which most system messages start with an earlier one or are
    /// the start of it. `groups` and classes give such files.
    fn is_frozen_with_system_groups(&self) -> bool {
        if self.provenance.sha256.as_ref() != Some(&self.sha256) {
            return false;
        }
        let mut messages: Vec<_> = self.entries.iter().filter_map(system_message).collect();
        messages.sort_unstable();
        let repeated = messages.windows(2).filter(|pair| pair[1].starts_with(&*pair[0])).count();
        repeated > 0 && 2 * repeated >= messages.len()
    }

    /// Whether any two text prompts have a long prefix in common.
    fn has_long_common_prefix(&self) -> bool {
        let mut prefixes = HashSet::new();
        for entry in &self.entries {
            if let Prompt::Text(text) = &entry.prompt
                && let Some(prefix) = text.as_bytes().get(..MIN_DELIBERATE_PREFIX_BYTES)
                && !prefixes.insert(prefix)
            {
                return true;
            }
        }
        false
    }

    /// Writes the frozen file.
    pub fn write_json_lines(&self, out: &mut dyn Write) -> io::Result<()> {
        for entry in &self.entries {
            out.write_all(&entry.to_json_line())?;
        }
        Ok(())
    }
}

/// Returns the text of the system message that an entry's chat starts with.
fn system_message(entry: &Entry) -> Option<Cow<'_, str>> {
    let Prompt::Chat(messages) = &entry.prompt else { return None };
    let first = messages.first()?;
    (first.role == "system").then(|| first.text())
}
