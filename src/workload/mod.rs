//! Turns a source into a population: every request of a run, made before the clock starts.

mod choice;
mod compose;
mod conversation;
mod dataset;
mod images;
mod layout;
mod population;
mod random;
mod read;
mod replay;
mod row_checks;
mod rows;
mod salt;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use rayon::prelude::*;

use self::layout::PopulationLayout;
pub(crate) use self::{
    images::ImagePool,
    population::{Entry, EntryMetadata, Population, Round},
    salt::Salter,
};
use crate::{
    error::{Error, Result},
    progress::{Progress, Unit},
    request::{Message, Prompt},
    spec::{Settings, Source},
    text::{Tokenizer, printable},
};

/// What every source works from.
#[derive(Clone, Copy)]
struct SourceContext<'a> {
    spec: &'a Settings,
    layout: &'a PopulationLayout,
    tokenizer: &'a Tokenizer,
    progress: &'a dyn Progress,
}

pub(crate) fn materialize(spec: &Settings, tokenizer: &Tokenizer, progress: &dyn Progress) -> Result<Population> {
    let context = SourceContext { spec, layout: &PopulationLayout::new(spec)?, tokenizer, progress };
    let harvest = match &spec.source {
        Source::Random(random) => random::harvest(context, random.corpus.as_ref())?,
        Source::RandomMixture(_) => random::harvest(context, None)?,
        Source::Dataset(dataset) => dataset::harvest(context, dataset)?,
        Source::Replay(replay) => replay::harvest(context, replay)?,
    };
    if let Some(entry) = harvest.entries.iter().find(|entry| spec.load.trace.is_some() && entry.timestamp.is_none()) {
        return Err(Error::input(format!("{} has no timestamp, which `load.trace` needs", entry.label()))
            .fix("use `concurrency` or `rate`, or a file with timestamps"));
    }
    // A replayed file is its own authority, repeats included.
    if !matches!(spec.source, Source::Replay(_)) {
        warn_of_repeats(&harvest.entries, progress);
    }
    let dropped = &harvest.provenance.dropped;
    if !dropped.is_empty() {
        progress.notice(&format!("rows passed over: {}", rows::describe(dropped)));
    }
    let ignored: Vec<&str> = harvest.provenance.ignored_fields.iter().map(String::as_str).collect();
    if !ignored.is_empty() {
        progress.notice(&format!("fields that are ignored: {}", printable(&ignored.join(", "))));
    }
    Ok(Population::new(harvest, context.layout))
}

/// Reads every row of a file, and keeps none.
#[cfg(any(test, fuzzing))]
pub(crate) fn read_rows(path: &std::path::Path) -> Result<()> {
    read::rows(&crate::assets::DataFile::local(path, None)?, &Default::default(), &mut |_| Ok(()))
}

fn warn_of_repeats(entries: &[Entry], progress: &dyn Progress) {
    let repeated = entries.len() - entries.iter().map(|entry| &entry.prompt).collect::<HashSet<_>>().len();
    if repeated > 0 {
        progress.warning(&format!(
            "{repeated} of {} prompts repeat an earlier one, and may be served from a cache; use longer prompts, less sharing, or a larger source",
            entries.len()
        ));
    }
}

impl SourceContext<'_> {
    /// Makes entries on all cores. The order, and the first error, are the same on any number of them.
    fn make_all<T: Send>(
        &self,
        items: impl IndexedParallelIterator<Item = T>,
        make: impl Fn(T) -> Result<Entry> + Sync,
    ) -> Result<Vec<Entry>> {
        let task = self.progress.start("making prompts", Some(items.len() as u64), Unit::Items);
        items.map(&make).inspect(|_| task.advance(1)).collect::<Vec<_>>().into_iter().collect()
    }
}

/// A request for the longest shared prefix among `entries`, and the index of the entry that has it.
pub(crate) fn primer(entries: &[Entry], tokenizer: &Tokenizer) -> Result<Option<(usize, Entry)>> {
    let longest = entries.iter().enumerate().rev().max_by_key(|(_, entry)| entry.facts.shared_length);
    let Some((index, entry)) = longest.filter(|(_, entry)| entry.facts.shared_length > 0) else { return Ok(None) };
    let prompt = match &entry.prompt {
        Prompt::Text(text) => {
            let end =
                tokenizer.locate(text)?.get(entry.facts.shared_length as usize).map_or(text.len(), |&(_, start)| start);
            Prompt::Text(text[..end].into())
        }
        // Most chat templates refuse a conversation without a user's turn.
        Prompt::Chat(messages) => Prompt::Chat(vec![messages[0].clone(), Message::new("user", ".")]),
    };
    let facts = EntryMetadata { input_length: tokenizer.measure(&prompt)? as u32, ..EntryMetadata::default() };
    Ok(Some((index, Entry::new("primer".into(), prompt, 1, facts))))
}
