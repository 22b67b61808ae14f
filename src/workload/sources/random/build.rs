//! Builds all entries of a generated source, and checks them together.

use super::{
    generator::{EntryGenerator, EntryPosition, TextSource, mean_length},
    sessions::SessionShape,
};
use crate::{
    error::Result,
    spec::{CachePolicy, CorpusFile, Source},
    workload::{
        compose::Corpus,
        context::SourceContext,
        entry::{Entry, EntryMetadata},
        layout::{self, SliceSize},
        population::{Provenance, SourceOutput},
        prefix_groups, sharing,
    },
};

/// The largest fraction of their unshared tokens that prompts from a corpus may have in common by accident.
const MAX_ACCIDENTAL_SHARING: f64 = 0.05;
/// Passages from any natural text may start with this many of the same tokens.
const NATURAL_OVERLAP_TOKENS: u32 = 4;

pub(in crate::workload::sources) fn build(context: SourceContext, corpus: Option<&CorpusFile>) -> Result<SourceOutput> {
    let sessions = SessionShape::of(&context.spec.source);
    let generator = EntryGenerator::new(context, corpus, sessions.map_or(0, |sessions| sessions.system_tokens))?;
    let slice_sizes = context.layout.sizes_for_generated(mean_entry_tokens(&context.spec.source) as u64)?;
    let entries =
        context.build_entries(entry_positions(&slice_sizes), layout::total_entries(&slice_sizes), |position| {
            let entry = generator.entry(position)?;
            match &sessions {
                Some(sessions) => sessions.complete(entry, &generator, position),
                None => Ok(entry),
            }
        })?;

    let mut output = SourceOutput { entries, slice_sizes, provenance: Provenance::default(), word_list: None };
    if generator.group_count > 1 && context.spec.cache != Some(CachePolicy::Primed) {
        for range in layout::slice_ranges(&output.slice_sizes) {
            prefix_groups::expect_first_misses(&mut output.entries[range], generator.wrapper.leading_tokens as u32);
        }
    }
    match generator.text_source {
        TextSource::Words { word_list, .. } => output.word_list = Some(word_list),
        TextSource::Corpus { corpus, .. } => {
            for range in layout::slice_ranges(&output.slice_sizes) {
                check_accidental_sharing(&corpus, &output.entries[range])?;
            }
            output.provenance.sha256 = Some(corpus.sha256);
        }
    }
    Ok(output)
}

/// Estimates the memory that one entry of a generated source takes, counted in tokens.
pub(in crate::workload::sources) fn mean_entry_tokens(source: &Source) -> f64 {
    let shapes = source.shapes();
    let weighted_sum: f64 = shapes.iter().map(|shape| mean_length(shape.input_tokens) * shape.weight).sum();
    let total_weight: f64 = shapes.iter().map(|shape| shape.weight).sum();
    let prompt_tokens = weighted_sum / total_weight;
    SessionShape::of(source).map_or(prompt_tokens, |sessions| sessions.mean_tokens(prompt_tokens))
}

fn entry_positions(slice_sizes: &[SliceSize]) -> impl Iterator<Item = EntryPosition> {
    slice_sizes.iter().enumerate().flat_map(|(slice, size)| {
        let warmup = (0..size.warmup).map(move |index| EntryPosition { slice, is_measured: false, index });
        warmup.chain((0..size.measured).map(move |index| EntryPosition { slice, is_measured: true, index }))
    })
}

/// Rejects a corpus so short that the prompts of one slice start alike, as a prefix cache would speed those up.
fn check_accidental_sharing(corpus: &Corpus, slice: &[Entry]) -> Result<()> {
    let mut accidental_tokens = 0;
    let mut unshared_tokens = 0;
    for (entry, measured) in slice.iter().zip(sharing::reusable_tokens(slice)) {
        let EntryMetadata { input_length, reusable_length, .. } = entry.metadata;
        // The measured sharing is estimated from bytes, so a declared prefix gets an eighth as a margin.
        let allowed = reusable_length + reusable_length / 8 + NATURAL_OVERLAP_TOKENS;
        accidental_tokens += u64::from(measured.saturating_sub(allowed));
        unshared_tokens += u64::from(input_length.saturating_sub(reusable_length));
    }

    if accidental_tokens as f64 > MAX_ACCIDENTAL_SHARING * unshared_tokens as f64 {
        let shared_fraction = accidental_tokens as f64 / unshared_tokens as f64;
        let max_input_length = slice.iter().map(|entry| entry.metadata.input_length).max().unwrap_or(0);
        return Err(corpus.too_short_error(shared_fraction, slice.len(), max_input_length as usize));
    }
    Ok(())
}
