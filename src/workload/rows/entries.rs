//! Builds a source's entries from the rows that it selected.

use std::collections::BTreeSet;

use super::{
    block_size::infer_block_tokens,
    selection::{DropReason, RowSelection, SelectedRow, describe_drops},
    session_entries::SessionBuilder,
    trace_text::TraceTextGenerator,
};
use crate::{
    error::{Error, Result},
    text::excerpt,
    workload::{
        context::SourceContext,
        entry::{Entry, EntryDetails, EntryMetadata},
        frozen_line::to_json_number,
        layout,
        population::{Provenance, SourceOutput},
        read::RowBody,
        sharing,
        size_limit::check_population_size,
    },
};

/// The most ignored fields that are reported, so that rows with ever new field names cannot fill a report.
const MAX_IGNORED_FIELDS: usize = 50;

/// Cuts the selected rows into slices, and builds an entry for each row that a slice takes.
pub(in crate::workload) fn build_output(
    context: SourceContext,
    file_name: &str,
    file_sha256: String,
    selection: RowSelection,
) -> Result<SourceOutput> {
    let slice_sizes = selection
        .slice_sizes(context.layout)
        .map_err(|error| too_few_rows_error(file_name, &selection, error.needed))?;
    let dropped = selection.count_drops_within(context.layout, &slice_sizes);
    let mut rows = selection.selected;
    rows.truncate(layout::total_entries(&slice_sizes));

    for row in rows.iter().flat_map(|selected| selected.row.turns()) {
        if let Some(error) = &row.error_if_selected {
            return Err(error.at_name(file_name, row.line));
        }
    }
    if context.uses_timestamps() && rows.iter().any(|selected| selected.row.is_time_unit_assumed) {
        context.progress.notice("the timestamps are read as milliseconds; `source.timestamp_unit` sets another unit");
    }
    let clipped = rows.iter().flat_map(|selected| selected.row.turns()).filter(|row| row.is_clipped).count() as u64;
    let ignored_fields = collect_ignored_fields(&rows);
    let provenance =
        Provenance { sha256: Some(file_sha256), dropped, clipped, ignored_fields, ..Provenance::default() };

    let uncounted_rows = rows.iter().filter(|selected| selected.input_length.is_none());
    context.tokenizer.prefetch(uncounted_rows.flat_map(|selected| selected.row.body.texts()))?;
    let generator = trace_text_generator(context, file_name, &rows)?;
    let sessions = SessionBuilder::new(context, file_name, &rows)?;
    let row_count = rows.len();
    let mut entries = context.build_entries(rows, row_count, |selected| {
        let line = selected.row.line;
        let entry = match selected.row.later_turns {
            Some(_) => sessions.build(selected.row),
            None => build_entry(context, selected, generator.as_ref()),
        };
        entry.map_err(|error| error.at(if line == 0 { file_name.into() } else { format!("{file_name}:{line}") }))
    })?;

    // A file does not declare what its prompts share, so that is measured.
    let reusable_lengths = sharing::reusable_tokens(&entries);
    for (entry, reusable_length) in entries.iter_mut().zip(reusable_lengths) {
        entry.metadata.reusable_length = reusable_length;
    }
    let word_list = generator.map(|generator| generator.word_list).or(sessions.word_list);
    Ok(SourceOutput { entries, slice_sizes, provenance, word_list })
}

fn too_few_rows_error(file_name: &str, selection: &RowSelection, needed: usize) -> Error {
    let available = selection.selected.len();
    let dropped = selection.count_all_drops();
    if available == 0 && dropped.is_empty() {
        return Error::input(format!("{file_name} has no rows")).fix("check the file, and the filter of any profile");
    }

    let drops =
        if dropped.is_empty() { String::new() } else { format!(" (passed over: {})", describe_drops(&dropped)) };
    let fix = if selection.has_dropped(DropReason::Placeholder) {
        "some rows hold a notice in place of their prompt: fetch the full data as its publisher describes, or lower `load.requests`"
    } else if available == 0 {
        "check the file, and the keys of `source` that choose among its rows"
    } else {
        "lower `load.requests` (for sessions, `load.sessions`), `load.repeats` or `load.warmup`; with `cache: cold` or `uncontrolled`, all cases send the same entries"
    };
    Error::input(format!("{file_name} gives {available} entries{drops}, and the run needs {needed}")).fix(fix)
}

fn collect_ignored_fields(rows: &[SelectedRow]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for name in rows.iter().flat_map(|selected| selected.row.turns()).flat_map(|row| row.ignored_fields.iter()) {
        if names.len() < MAX_IGNORED_FIELDS && !names.contains(name) {
            names.insert(excerpt(name, 60));
        }
    }
    names
}

/// Returns a generator for the rows that give only a length, or `None` if all rows have prompts.
fn trace_text_generator<'a>(
    context: SourceContext<'a>,
    file_name: &str,
    rows: &[SelectedRow],
) -> Result<Option<TraceTextGenerator<'a>>> {
    let requests = || rows.iter().filter(|selected| selected.row.later_turns.is_none());
    let tokens_to_generate = requests().filter_map(SelectedRow::generated_length).map(u64::from).sum();
    check_population_size(rows.len() as u64, tokens_to_generate)?;
    if tokens_to_generate == 0 {
        return Ok(None);
    }

    let block_tokens = infer_block_tokens(file_name, requests().map(|selected| &selected.row))?;
    TraceTextGenerator::new(context, block_tokens, context.spec.text_prompt_kind()).map(Some)
}

fn build_entry(context: SourceContext, selected: SelectedRow, generator: Option<&TraceTextGenerator>) -> Result<Entry> {
    let SelectedRow { mut row, output_length, input_length } = selected;
    let mut metadata = EntryMetadata { source_line: row.line, ..EntryMetadata::default() };
    let prompt = match (row.body, generator) {
        (RowBody::Prompt(prompt), _) => {
            metadata.input_length = match input_length {
                Some(tokens) => tokens,
                None => context.tokenizer.count_prompt_tokens(&prompt)? as u32,
            };
            prompt
        }
        (RowBody::Length { tokens, block_ids }, Some(generator)) => {
            // A clipped prompt is the start of the whole one, so it shares the same blocks.
            let tokens = input_length.unwrap_or(tokens);
            metadata.input_length = tokens;
            metadata.shared_length = if block_ids.is_empty() { 0 } else { tokens };
            metadata.is_generated = true;
            generator.prompt(row.number, tokens as usize, &block_ids)?
        }
        _ => unreachable!("a selected row is a prompt or a positive length"),
    };

    // A logged request ends where the model ends it, unless the row itself says otherwise.
    if row.is_logged_request {
        row.extra.get_or_insert_default().entry("ignore_eos").or_insert(false.into());
    }
    let name = row.name.unwrap_or_else(|| format!("row-{}", row.number + 1));
    let timestamp = row.timestamp.and_then(to_json_number);
    let details = EntryDetails {
        timestamp,
        extra: row.extra,
        class: row.class,
        model: row.model,
        expected_answer: row.expected_answer,
        session: None,
    };
    Ok(Entry { details: details.into(), ..Entry::new(&name, prompt, output_length, metadata) })
}
