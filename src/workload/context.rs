//! The inputs that every source builds its entries from.

use rayon::prelude::*;

use super::{entry::Entry, layout::PopulationLayout};
use crate::{
    error::Result,
    progress::{Progress, Unit},
    spec::Settings,
    text::Tokenizer,
};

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

    /// Builds one entry from each item, on all cores and with a progress bar.
    ///
    /// The order of the entries, and which error is returned, do not depend on the number of cores.
    pub fn build_entries<T: Send>(
        &self,
        items: Vec<T>,
        build: impl Fn(T) -> Result<Entry> + Sync,
    ) -> Result<Vec<Entry>> {
        let task = self.progress.start("making prompts", Some(items.len() as u64), Unit::Items);
        // Collecting straight into a `Result` would return whichever error a thread met first.
        let results: Vec<Result<Entry>> = items.into_par_iter().map(&build).inspect(|_| task.advance(1)).collect();
        results.into_iter().collect()
    }
}
