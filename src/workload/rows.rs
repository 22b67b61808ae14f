//! What the `dataset` and `replay` sources share: the way from chosen rows to entries.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde_json::Number;

use super::{
    Entry, EntryMetadata, SourceContext,
    choice::{self, Chosen, RowSelector},
    compose::{Frame, Words},
    layout,
    population::{Provenance, SourceOutput},
    read::{Body, Row},
    row_checks, sharing,
};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    text::excerpt,
};

/// A file whose rows each have fields of their own must not fill a report with their names.
const MOST_IGNORED_FIELDS: usize = 50;

/// What the prompts of a trace are made from.
struct TraceMaterial<'a> {
    words: Words,
    frame: Frame<'a>,
    block_tokens: u32,
}

pub(super) fn describe(dropped: &BTreeMap<String, u64>) -> String {
    dropped.iter().map(|(reason, count)| format!("{count} {reason}")).collect::<Vec<_>>().join(", ")
}

/// Cuts the chosen rows into slices, and makes the entries that they take. `name` and `sha256` are the file's.
pub(super) fn harvest(context: SourceContext, name: &str, sha256: String, choice: RowSelector) -> Result<SourceOutput> {
    let sizes = choice.sizes(context).map_err(|needed| too_few(context, name, &choice, needed))?;
    let dropped = choice.dropped(context, &sizes);
    let mut chosen = choice.chosen;
    chosen.truncate(choice::total(&sizes));
    let rows = || chosen.iter().map(|one| &one.row);
    if let Some((fault, line)) = rows().find_map(|row| Some((row.obstacle.as_ref()?, row.line))) {
        return Err(fault.in_file(name, line));
    }
    if context.spec.load.trace.is_some() && rows().any(|row| row.is_unit_assumed) {
        context.progress.notice("the timestamps are read as milliseconds; `source.timestamp_unit` sets another unit");
    }
    let mut provenance = Provenance { sha256: Some(sha256), dropped, ..Provenance::default() };
    for field in rows().flat_map(|row| row.ignored.iter()) {
        if provenance.ignored_fields.len() < MOST_IGNORED_FIELDS && !provenance.ignored_fields.contains(field) {
            provenance.ignored_fields.insert(excerpt(field, 60));
        }
    }

    let made_up_length = |row: &Row| if let Body::Length { tokens, .. } = row.body { u64::from(tokens) } else { 0 };
    let made_up: u64 = rows().map(made_up_length).sum();
    layout::check_size(chosen.len() as u64, made_up)?;
    let material = match made_up {
        0 => None,
        _ => Some(TraceMaterial {
            block_tokens: row_checks::block_size(name, rows())?,
            words: Words::new(context.tokenizer)?,
            frame: Frame::new(context.tokenizer, context.spec.text_kind())?,
        }),
    };
    let mut entries = context.make_all(chosen.into_par_iter(), |one| {
        let line = one.row.line;
        entry(context, one, material.as_ref()).map_err(|error| error.at(format!("{name}:{line}")))
    })?;
    // A file does not declare what its prompts share, so that is measured.
    for (reusable, entry) in sharing::reusable_tokens(&entries).into_iter().zip(&mut entries) {
        entry.facts.reusable_length = reusable;
    }
    Ok(SourceOutput { entries, sizes, provenance, words: material.map(|material| material.words) })
}

fn too_few(context: SourceContext, name: &str, choice: &RowSelector, needed: usize) -> Error {
    let dropped = choice.dropped(context, &[]);
    if choice.chosen.is_empty() && dropped.is_empty() {
        return Error::input(format!("{name} has no rows")).fix("check the file, and the filter of any profile");
    }
    let fix = match dropped.contains_key("placeholder") {
        true => {
            "some rows hold a notice in place of their prompt: fetch the full data as its publisher describes, or lower `load.requests`"
        }
        false => {
            "lower `load.requests` or `load.warmup`; with `cache: cold` or `uncontrolled`, all cases send the same entries"
        }
    };
    let dropped = if dropped.is_empty() { String::new() } else { format!(" (passed over: {})", describe(&dropped)) };
    Error::input(format!("{name} gives {} entries{dropped}, and the run needs {needed}", choice.chosen.len())).fix(fix)
}

fn entry(context: SourceContext, chosen: Chosen, material: Option<&TraceMaterial>) -> Result<Entry> {
    let Chosen { mut row, output_length, input_length } = chosen;
    let mut facts = EntryMetadata { line: row.line, ..EntryMetadata::default() };
    let prompt = match (row.body, material) {
        (Body::Prompt(prompt), _) => {
            let measure = || context.tokenizer.measure(&prompt).map(|tokens| tokens as u32);
            facts.input_length = input_length.map_or_else(measure, Ok)?;
            prompt
        }
        (Body::Length { tokens, blocks }, Some(material)) => {
            facts.input_length = tokens;
            facts.shared_length = if blocks.is_empty() { 0 } else { tokens };
            facts.is_generated = true;
            material.frame.prompt(material.text(context.spec.seed, row.number, tokens as usize, &blocks)?)?
        }
        _ => unreachable!("a chosen row is a prompt or a positive length"),
    };
    if row.is_logged_request {
        row.extra.get_or_insert_default().entry("ignore_eos").or_insert(false.into());
    }
    let name = row.name.unwrap_or_else(|| format!("row-{}", row.number + 1));
    let timestamp = row
        .timestamp
        .and_then(|time| if time.fract() == 0.0 { Some((time as i64).into()) } else { Number::from_f64(time) });
    Ok(Entry { timestamp, extra: row.extra, ..Entry::new(name, prompt, output_length, facts) })
}

impl TraceMaterial<'_> {
    /// Blocks of the same name have the same text, and a short last block is the head of the whole one.
    fn text(&self, seed: u64, row: u64, tokens: usize, blocks: &[u64]) -> Result<String> {
        let Self { words, frame, block_tokens } = self;
        let count = tokens.checked_sub(frame.overhead).filter(|&count| count > 0).ok_or_else(|| {
            Error::input(format!("a prompt of {tokens} tokens has no room in a chat template of {}", frame.overhead))
                .fix("use `prompt: flat` or `server_chat`")
        })?;
        if !blocks.is_empty() {
            words.require_additive("`hash_ids`")?;
        }
        let block = |&id: &u64| words.block(RandomStream::new(seed, "block", &[id]), count.min(*block_tokens as usize));
        let pieces = blocks.iter().flat_map(block).take(count).collect();
        words.text(pieces, &mut RandomStream::new(seed, "trace", &[row]), tokens, frame)
    }
}
