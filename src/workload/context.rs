//! The inputs that every source builds its entries from.

use rayon::prelude::*;

use super::{entry::Entry, layout::PopulationLayout};
use crate::{
    error::Result,
    progress::{Progress, Unit},
    spec::Settings,
    text::Tokenizer,
};

/// Entries are built this many at a time, so that the items and the results need little memory of their own.
const ITEMS_PER_BATCH: usize = 16_384;

/// The inputs of a source.
#[derive(Clone, Copy)]
pub(super) struct SourceContext<'a> {
    pub spec: &'a Settings,
    pub layout: &'a PopulationLayout,
    pub tokenizer: &'a Tokenizer,
    pub progress: &'a dyn Progress,
}

impl SourceContext<'_> {
    /// Whether the run sends each entry at its own timestamp.
    pub fn uses_timestamps(&self) -> bool {
        self.spec.load.trace.is_some()
    }

    /// Builds one entry from each of `count` items, on all cores and with a progress bar.
    ///
    /// The order of the entries, and which error is returned, do not depend on the number of cores.
    pub fn build_entries<T: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        count: usize,
        build: impl Fn(T) -> Result<Entry> + Sync,
    ) -> Result<Vec<Entry>> {
        let task = self.progress.start("making prompts", Some(count as u64), Unit::Items);
        let mut items = items.into_iter();
        let mut entries = Vec::with_capacity(count);
        loop {
            let batch: Vec<T> = items.by_ref().take(ITEMS_PER_BATCH).collect();
            if batch.is_empty() {
                return Ok(entries);
            }
            // Collecting straight into a `Result` would return whichever error a thread met first.
            let results: Vec<Result<Entry>> = batch.into_par_iter().map(&build).inspect(|_| task.advance(1)).collect();
            for result in results {
                entries.push(result?);
            }
        }
    }
}
