//! The `replay` source. The file is the only authority: its order, and nothing filtered.

use rayon::prelude::*;

use super::{
    Entry, SourceContext,
    choice::{Chosen, RowSelector},
    compose::common_prefix,
    population::SourceOutput,
    read::{self, Body, Options, Row, RowError, Visitor},
    row_checks, rows,
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    request::Prompt,
    spec::{DatasetFormat, PrefixShare, PromptKind, Replay},
};

pub(super) fn harvest(context: SourceContext, replay: &Replay) -> Result<SourceOutput> {
    let file = DataFile::local(&replay.path, replay.expected_sha256.as_ref().map(|pin| &*pin.0))?;
    let options = Options {
        timestamp_unit: replay.timestamp_unit,
        plays_times: context.spec.load.trace.is_some(),
        ..Options::default()
    };
    let is_failed = |row: &Row| row.format == DatasetFormat::Burstgpt && row.output_length == Some(0);
    // Rows past those that are sent are still read, so that a broken file is never half accepted.
    let read = |visit: &mut Visitor| {
        read::rows(&file, &options, &mut |row| {
            if !is_failed(&row) {
                check(&row, context.spec.prompt).map_err(|fault| fault.at(&file, row.line))?;
            }
            visit(row)
        })
    };
    let add = |row: Row, choice: &mut RowSelector| {
        let output_length = row.output_length.unwrap_or(0);
        match is_failed(&row) {
            true => choice.add(row.timestamp, Err("failed_request")),
            false => choice.add(row.timestamp, Ok(Chosen { row, output_length, input_length: None })),
        }
    };
    let choice = match context.layout.wanted() {
        Some(wanted) => {
            let mut choice = RowSelector::default();
            read(&mut |row| {
                if choice.chosen.len() < wanted {
                    add(row, &mut choice);
                }
                Ok(())
            })?;
            choice
        }
        None => RowSelector::in_order(context, u32::MAX, read, |rows, choice| {
            rows.into_iter().for_each(|row| add(row, choice));
            Ok(())
        })?,
    };
    let mut harvest = rows::harvest(context, &file.path.display().to_string(), file.sha256()?, choice)?;
    if let Some(sharing) = replay.prefix_sharing {
        check_sharing(context, &mut harvest.entries, sharing.into())?;
    }
    Ok(harvest)
}

/// Refuses a row that cannot be sent as it is.
fn check(row: &Row, kind: Option<PromptKind>) -> Result<(), RowError> {
    let as_dataset = "correct the row, or use `kind: dataset`, which takes `output_tokens` and passes over such rows";
    let verbatim = "remove `prompt` from the spec: a replay sends its prompts as they are";
    match (&row.body, row.output_length, kind) {
        (Body::Conversation(_), ..) | (_, None, _) => Err(RowError::new("this row has no `output_length`", as_dataset)),
        (_, Some(0), _) => Err(RowError::new("this row asks for no output tokens", as_dataset)),
        (Body::Length { tokens: 0, .. }, ..) => Err(RowError::new("this row has no input tokens", as_dataset)),
        (Body::Prompt(prompt), ..) if prompt.is_empty() => Err(RowError::new("this row's prompt is empty", as_dataset)),
        (Body::Prompt(Prompt::Text(_)), _, Some(PromptKind::ServerChat)) => {
            Err(RowError::new("this row is text, and the spec needs messages", verbatim))
        }
        (Body::Prompt(Prompt::Chat(_)), _, Some(PromptKind::Flat | PromptKind::RenderedChat)) => {
            Err(RowError::new("this row is messages, and the spec needs text", verbatim))
        }
        (body, ..) if row_checks::is_placeholder(body) => {
            Err(RowError::new("this row holds a dataset's notice in place of its prompt", as_dataset))
        }
        _ => Ok(()),
    }
}

/// Holds the prompts to what the spec declares: each starts with its share of one stream.
fn check_sharing(context: SourceContext, entries: &mut [Entry], share: PrefixShare) -> Result<()> {
    let refuse = |entry: &Entry, cause: String| {
        Error::input(format!("{}: {cause}", entry.label()))
            .fix("correct `source.prefix_sharing` or the `tokenizer`, or remove the declaration")
    };
    for Entry { facts, .. } in entries.iter_mut() {
        facts.shared_length = share.of(facts.input_length);
        facts.reusable_length = facts.reusable_length.max(facts.shared_length);
    }
    let encode = |entry: &Entry| match &entry.prompt {
        Prompt::Text(text) => context.tokenizer.encode(text, false),
        Prompt::Chat(_) => Err(refuse(entry, "`prefix_sharing` cannot be checked on messages".into())),
    };
    let Some(longest) = entries.iter().rev().max_by_key(|entry| entry.facts.shared_length) else { return Ok(()) };
    let trunk = encode(longest)?;
    let fault = entries.par_iter().find_map_first(|entry| match encode(entry).map(|ids| common_prefix(&ids, &trunk)) {
        Ok(found) if found >= entry.facts.shared_length as usize => None,
        Ok(found) => Some(refuse(
            entry,
            format!(
                "it shares {found} tokens with {}, and `prefix_sharing` declares {}",
                longest.label(),
                entry.facts.shared_length
            ),
        )),
        Err(error) => Some(error),
    });
    fault.map_or(Ok(()), Err)
}
