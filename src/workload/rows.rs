//! What the `dataset` and `replay` sources share: the way from chosen rows to entries.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde_json::Number;

use super::{
    Context, Entry, Facts,
    compose::{Frame, Words},
    layout,
    population::{Harvest, Provenance},
    read::{BLOCK_TOKENS, Body, Row},
};
use crate::{
    error::{Error, Result},
    random::Stream,
};

/// A row that will be sent: its prompt or its length is final, and it has an output length.
pub(super) struct Chosen {
    pub row: Row,
    pub output_length: u32,
    pub input_length: Option<u32>,
}

pub(super) fn describe(dropped: &BTreeMap<String, u64>) -> String {
    dropped.iter().map(|(reason, count)| format!("{count} {reason}")).collect::<Vec<_>>().join(", ")
}

/// Cuts `chosen` into slices, and makes the entries that they take. `name` is the file's.
pub(super) fn harvest(
    context: Context,
    name: &str,
    mut chosen: Vec<Chosen>,
    provenance: Provenance,
) -> Result<Harvest> {
    if chosen.is_empty() && provenance.dropped.is_empty() {
        return Err(Error::input(format!("{name} has no rows")).fix("check the file, and the filter of any profile"));
    }
    let sizes = context.layout.allot(chosen.len(), |row| chosen.get(row)?.row.timestamp).map_err(|needed| {
        let dropped = if provenance.dropped.is_empty() { String::new() } else { format!(" (passed over: {})", describe(&provenance.dropped)) };
        Error::input(format!("{name} gives {} entries{dropped}, and the run needs {needed}", chosen.len()))
            .fix("lower `load.requests` or `load.warmup`; with `cache: cold` or `uncontrolled`, all cases send the same entries")
    })?;
    chosen.truncate(sizes.iter().map(|(warmup, measured)| warmup + measured).sum());
    let lengths = chosen
        .iter()
        .filter_map(|one| if let Body::Length { tokens, .. } = one.row.body { Some(u64::from(tokens)) } else { None });
    let made_up: u64 = lengths.sum();
    layout::check_size(chosen.len() as u64, made_up)?;
    let material = (made_up > 0)
        .then(|| Ok((Words::new(context.tokenizer)?, Frame::new(context.tokenizer, context.spec.text_kind())?)))
        .transpose()?;
    let entries = context.make_all(chosen.into_par_iter(), |one| {
        let line = one.row.line;
        entry(context, one, material.as_ref()).map_err(|error| error.at(format!("{name}:{line}")))
    })?;
    Ok(Harvest { entries, sizes, provenance })
}

fn entry(
    context: Context,
    Chosen { row, output_length, input_length }: Chosen,
    material: Option<&(Words, Frame)>,
) -> Result<Entry> {
    let (prompt, input_length, shared_length) = match (row.body, material) {
        (Body::Prompt(prompt), _) => {
            let length =
                input_length.map_or_else(|| context.tokenizer.measure(&prompt).map(|tokens| tokens as u32), Ok)?;
            (prompt, length, 0)
        }
        (Body::Length { tokens, blocks }, Some((words, frame))) => {
            let text = trace_text(context.spec.seed, row.number, tokens as usize, &blocks, words, frame)?;
            (frame.prompt(text)?, tokens, if blocks.is_empty() { 0 } else { tokens })
        }
        _ => unreachable!("a chosen row is a prompt or a positive length"),
    };
    let name = row.name.unwrap_or_else(|| format!("row-{}", row.number + 1));
    let entry = Entry::new(name, prompt, output_length, Facts { input_length, shared_length, line: row.line });
    let timestamp = row
        .timestamp
        .and_then(|time| if time.fract() == 0.0 { Some((time as i64).into()) } else { Number::from_f64(time) });
    Ok(Entry { timestamp, extra: row.extra, ..entry })
}

/// Blocks of the same name have the same text, and a short last block is the head of the whole one.
fn trace_text(seed: u64, row: u64, tokens: usize, blocks: &[u64], words: &Words, frame: &Frame) -> Result<String> {
    let count = tokens.checked_sub(frame.overhead).filter(|&count| count > 0).ok_or_else(|| {
        Error::input(format!("a prompt of {tokens} tokens has no room in a chat template of {}", frame.overhead))
            .fix("use `prompt: flat` or `server_chat`")
    })?;
    if !blocks.is_empty() {
        words.require_additive("`hash_ids`")?;
    }
    let pieces = blocks
        .iter()
        .flat_map(|&id| words.block(Stream::new(seed, "block", &[id]), BLOCK_TOKENS as usize))
        .take(count)
        .collect();
    words.text(pieces, &mut Stream::new(seed, "trace", &[row]), tokens, frame)
}
