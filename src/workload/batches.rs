//! Makes the entries of an embeddings or rerank run, each of which is a batch of texts.
//!
//! A source first makes an entry for each text, as many as the layout asks for. Neighbouring ones are then joined, and
//! the first of them is a rerank request's query. Only the rows of a replay are whole requests already.

use std::num::NonZeroU32;

use rayon::prelude::*;

use super::{
    entry::{Entry, EntryMetadata},
    population::SourceOutput,
};
use crate::{
    error::{Error, Result},
    request::{Batch, BatchShape, Prompt},
    spec::{Settings, Source},
    text::Tokenizer,
};

pub(super) fn make_batches(
    output: &mut SourceOutput,
    spec: &Settings,
    shape: BatchShape,
    tokenizer: &Tokenizer,
) -> Result<()> {
    let entries = std::mem::take(&mut output.entries);
    let batches: Vec<Result<Entry>> = if let Source::Replay(_) = spec.source {
        entries.into_par_iter().map(|entry| replayed_batch(entry, spec, shape, tokenizer)).collect()
    } else {
        entries.into_par_iter().chunks(shape.text_count()).map(|texts| join(texts, shape)).collect()
    };
    output.entries = batches.into_iter().collect::<Result<_>>()?;

    let texts = spec.texts_per_request();
    for size in &mut output.slice_sizes {
        size.warmup /= texts;
        size.measured /= texts;
    }
    Ok(())
}

/// Joins the entries of single texts into a batch, which has the name, the time and the fields of the first.
fn join(mut entries: Vec<Entry>, shape: BatchShape) -> Result<Entry> {
    let mut texts = Vec::with_capacity(entries.len());
    for entry in &mut entries {
        let Prompt::Text(text) = &mut entry.prompt else {
            return Err(Error::input(format!("{} is not a plain text", entry.label()))
                .fix("use `kind: dataset`, which sends the text of a conversation"));
        };
        texts.push(std::mem::take(text));
    }
    let lengths: Vec<u32> = entries.iter().map(|entry| entry.metadata.input_length).collect();
    let metadata = EntryMetadata {
        reusable_length: sum(entries.iter().map(|entry| entry.metadata.reusable_length)),
        shared_length: sum(entries.iter().map(|entry| entry.metadata.shared_length)),
        is_generated: entries.iter().all(|entry| entry.metadata.is_generated),
        ..entries[0].metadata
    };
    let query = shape.has_query.then(|| texts.remove(0));
    let prompt = Prompt::Batch(Box::new(Batch { query, inputs: texts }));
    Ok(Entry { prompt, metadata: with_lengths(metadata, &lengths, shape), ..entries.swap_remove(0) })
}

/// Checks that a replayed row is a request of this API. A row of one text is a batch of one.
fn replayed_batch(entry: Entry, spec: &Settings, wanted: BatchShape, tokenizer: &Tokenizer) -> Result<Entry> {
    let shape = entry.prompt.batch_shape().unwrap_or(BatchShape { inputs: 1, has_query: false });
    let refuse = |cause: &str, fix: &str| Err(Error::input(format!("{} {cause}", entry.label())).fix(fix));
    if shape.has_query && !wanted.has_query {
        return refuse("has a query, which `api: embeddings` cannot send", "use `api: rerank`");
    }
    if wanted.has_query && !shape.has_query {
        return refuse("has no query to rank against", "use `kind: dataset`, which takes a row as the query");
    }
    if spec.request.batch_size.is_some() && shape.inputs != wanted.inputs {
        let cause = format!("is a batch of {}, and `request.batch_size` is {}", shape.inputs, wanted.inputs);
        return refuse(&cause, "remove `batch_size`, or use `kind: dataset`, which joins rows into batches");
    }
    let Prompt::Batch(batch) = &entry.prompt else { return join(vec![entry], shape) };
    let lengths: Vec<u32> =
        batch.texts().map(|text| Ok(tokenizer.count_tokens(text)? as u32)).collect::<Result<_>>()?;
    Ok(Entry { metadata: with_lengths(entry.metadata, &lengths, shape), ..entry })
}

/// Sets the lengths of a batch from those of its texts. A model reads the query again in front of each document, and
/// may take it from a cache.
fn with_lengths(metadata: EntryMetadata, text_lengths: &[u32], shape: BatchShape) -> EntryMetadata {
    let (query, inputs) = text_lengths.split_at(shape.has_query.into());
    let query_length = query.first().copied().unwrap_or(0);
    let pair_lengths = inputs.iter().map(|length| length.saturating_add(query_length));
    EntryMetadata {
        input_length: sum(pair_lengths.clone()),
        longest_batch_input: pair_lengths.max().and_then(NonZeroU32::new),
        reusable_length: metadata.reusable_length.saturating_add(query_length.saturating_mul(shape.inputs - 1)),
        ..metadata
    }
}

fn sum(lengths: impl Iterator<Item = u32>) -> u32 {
    lengths.fold(0, u32::saturating_add)
}
