//! Turns a source into a population: every request of a run, built before the clock starts.
//!
//! `layout` works out how many entries the run needs, and one of the `sources` builds them. A source generates its text
//! with `compose`, or reads a file with `read` and selects from it with `rows`. For embeddings and rerank, `batches` then
//! joins the source's texts into requests.

mod batches;
mod block_prompt;
mod compose;
mod context;
mod entry;
mod frozen_line;
mod images;
mod layout;
mod population;
mod primer;
mod read;
mod rows;
mod salt;
mod session;
mod sharing;
mod size_limit;
mod sources;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::HashSet;

use self::{context::SourceContext, layout::PopulationLayout, population::Provenance};
pub(crate) use self::{
    entry::Entry,
    frozen_line::FrozenLine,
    images::ImagePool,
    layout::Round,
    population::Population,
    primer::{Primer, build_primer},
    salt::Salter,
    session::{Session, Turn, TurnInput},
};
use crate::{
    error::{Error, Result},
    progress::Progress,
    spec::{Settings, Source},
    text::{Tokenizer, escape_for_terminal},
};

/// Builds the population of a run from the spec's source.
pub(crate) fn build_population(spec: &Settings, tokenizer: &Tokenizer, progress: &dyn Progress) -> Result<Population> {
    let layout = PopulationLayout::new(spec)?;
    let mut output = sources::build(SourceContext { spec, layout: &layout, tokenizer, progress })?;

    if let Some(trace) = &spec.load.trace {
        require_timestamps(&output.entries)?;
        timeline::adjust_think_times(&mut output.entries, trace, progress);
    }
    // A replayed file is sent as it is, so its duplicates are taken to be deliberate.
    if !matches!(spec.source, Source::Replay(_)) {
        warn_about_duplicates(&output.entries, progress);
    }
    if let Some(shape) = spec.batch_shape() {
        batches::make_batches(&mut output, spec, shape, tokenizer)?;
    }
    report_unused_data(&output.provenance, progress);

    Ok(Population::new(output, &layout))
}

/// Reads every row of a file and keeps none. The fuzzer calls this.
#[cfg(any(test, fuzzing))]
pub(crate) fn read_rows(path: &std::path::Path) -> Result<()> {
    let file = crate::assets::DataFile::local(path, None)?;
    read::for_each_row(&file, &read::ReadOptions::default(), &mut |_| Ok(()))
}

fn require_timestamps(entries: &[Entry]) -> Result<()> {
    if let Some(entry) = entries.iter().find(|entry| entry.timestamp.is_none()) {
        return Err(Error::input(format!("{} has no timestamp, which `load.trace` needs", entry.label()))
            .fix("use `concurrency` or `rate`, or a file with timestamps"));
    }
    Ok(())
}

fn warn_about_duplicates(entries: &[Entry], progress: &dyn Progress) {
    let distinct_prompts: HashSet<_> = entries.iter().map(|entry| &entry.prompt).collect();
    let duplicates = entries.len() - distinct_prompts.len();
    if duplicates > 0 {
        progress.warning(&format!(
            "{duplicates} of {} prompts repeat an earlier one, and may be served from a cache; use longer prompts, less sharing, or a larger source",
            entries.len()
        ));
    }
}

/// Tells the user which rows and fields of the source's file are not sent.
fn report_unused_data(provenance: &Provenance, progress: &dyn Progress) {
    if !provenance.dropped.is_empty() {
        progress.notice(&format!("rows passed over: {}", rows::describe_drops(&provenance.dropped)));
    }
    if provenance.clipped > 0 {
        progress.notice(&format!("rows clipped to `source.max_input_tokens`: {}", provenance.clipped));
    }
    if !provenance.ignored_fields.is_empty() {
        let names: Vec<&str> = provenance.ignored_fields.iter().map(String::as_str).collect();
        progress.notice(&format!("fields that are ignored: {}", escape_for_terminal(&names.join(", "))));
    }
}
