//! Turns a source into a population: every request of a run, built before the clock starts.
//!
//! `layout` works out how many entries the run needs, and one of the `sources` builds them. A source generates its text
//! with `compose`, or reads a file with `read` and selects from it with `rows`. For embeddings and rerank, `batches` then
//! joins the source's texts into requests.

mod batches;
mod block_prompt;
mod common_prefix;
mod compose;
mod context;
mod entry;
mod frozen_line;
mod ideal_cache;
mod images;
mod layout;
mod population;
mod prefix_groups;
mod primer;
mod read;
mod row_share;
mod rows;
mod salt;
mod session;
mod sharing;
mod size_limit;
mod sources;
#[cfg(test)]
mod tests;
mod timeline;
mod turns;

use std::collections::{BTreeSet, HashSet};

use self::{context::SourceContext, layout::PopulationLayout, population::Provenance};
pub(crate) use self::{
    entry::Entry,
    frozen_line::FrozenLine,
    ideal_cache::{CacheTraffic, IdealReuse, ideal_reuse},
    images::ImagePool,
    layout::Round,
    population::Population,
    primer::{Primer, build_primers},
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
        if let Some(max_gap) = trace.max_gap {
            timeline::cap_think_times(&mut output.entries, max_gap.0);
        }
    }
    // A replayed file is sent as it is, so its duplicates are taken to be deliberate. Classes look for their own.
    if !matches!(spec.source, Source::Replay(_) | Source::Classes(_)) {
        warn_about_duplicates(&output.entries, progress);
    }
    if let Some(shape) = spec.batch_shape()
        && !matches!(spec.source, Source::Classes(_))
    {
        batches::make_batches(&mut output, spec, shape, tokenizer)?;
    }
    report_unused_data(&output.provenance, progress);

    let population = Population::new(output, &layout);
    check_classes(spec, &population, progress)?;
    Ok(population)
}

/// Compares the classes that the spec names with those that the population has.
fn check_classes(spec: &Settings, population: &Population, progress: &dyn Progress) -> Result<()> {
    spec.require_replayed_classes(&class_names(&population.entries))?;
    let measured_ranges: HashSet<_> = population.rounds.iter().map(|round| round.measured.clone()).collect();
    let measured = class_names(measured_ranges.into_iter().flat_map(|range| &population.entries[range]));
    spec.require_gated_classes(&measured)?;
    for (name, _) in spec.source.classes().filter(|(name, _)| !measured.contains(&name.as_str())) {
        progress.warning(&format!("no measured request has the class `{name}`; measure more, or raise its `weight`"));
    }
    Ok(())
}

fn class_names<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<&'a str> {
    let names: BTreeSet<&str> = entries.into_iter().filter_map(|entry| entry.details.class.as_deref()).collect();
    names.into_iter().collect()
}

/// Reads every row of a file and keeps none. The fuzzer calls this.
#[cfg(any(test, fuzzing))]
pub(crate) fn read_rows(path: &std::path::Path) -> Result<()> {
    let file = crate::assets::DataFile::local(path, None)?;
    read::for_each_row(&file, &read::ReadOptions::default(), &mut |_| Ok(()))
}

fn require_timestamps(entries: &[Entry]) -> Result<()> {
    if let Some(entry) = entries.iter().find(|entry| entry.details.timestamp.is_none()) {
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
