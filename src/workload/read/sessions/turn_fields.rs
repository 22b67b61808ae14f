//! Reads the fields with which a row describes its place in a session.

use std::time::Duration;

use serde_json::Value;

use crate::{
    text::excerpt,
    workload::{
        block_prompt::FrozenBlocks,
        frozen_line::{AssistantResponses, NANOSECONDS_PER_MS},
        read::{
            fields::{RowFields, as_number},
            row::{Row, RowBody},
            row_error::RowError,
            turn::{BlockLayout, ChatLink, TurnFields},
        },
    },
};

/// The longest pause, which is a year.
const MAX_PAUSE_MS: f64 = 365.0 * 24.0 * 3600.0 * 1000.0;

/// Moves the fields of a turn from a row's `fields` into the row.
pub(in crate::workload::read) fn take(fields: &mut RowFields, row: &mut Row) -> Result<(), RowError> {
    let mut turn = TurnFields {
        number: None,
        responses: take_responses(fields)?,
        waits_for: take_waits_for(fields)?,
        delay: fields.take("delay").as_ref().map(parse_delay).transpose()?,
        chat: take_chat_link(fields, row)?,
        blocks: take_blocks(fields, row)?,
    };
    if turn == TurnFields::default() {
        return Ok(());
    }
    // The order of the rows is the order of the turns. Only the numbers that `freeze` writes are checked against it.
    let number = fields.take("turn").as_ref().and_then(Value::as_u64);
    if row.is_frozen && (turn.responses.is_some() || turn.blocks.is_some()) {
        turn.number = number.and_then(|number| number.try_into().ok());
    }
    row.turn = Some(Box::new(turn));
    Ok(())
}

/// Reads AIPerf's `assistant_responses`, or `message_mode`, which is its earlier name.
fn take_responses(fields: &mut RowFields) -> Result<Option<AssistantResponses>, RowError> {
    let mut responses = None;
    for name in ["assistant_responses", "message_mode"] {
        let Some(text) = fields.take_text(name)? else { continue };
        let found = match &*text.trim().to_lowercase() {
            "live" | "delta" => AssistantResponses::Live,
            "recorded" | "history" => AssistantResponses::Recorded,
            _ => {
                let fix =
                    "write `message_mode` as `delta` or `history`, or `assistant_responses` as `live` or `recorded`";
                return Err(RowError::new(format!("`{name}` is `{}`", excerpt(&text, 40)), fix));
            }
        };
        if responses.replace(found).is_some_and(|other| other != found) {
            return Err(RowError::new("`assistant_responses` contradicts `message_mode`", "keep one of the two"));
        }
    }
    Ok(responses)
}

fn take_waits_for(fields: &mut RowFields) -> Result<Option<Vec<u32>>, RowError> {
    let Some(numbers) = fields.take_list("waits_for")? else { return Ok(None) };
    let to_index = |number: &Value| u32::try_from(number.as_u64()?).ok()?.checked_sub(1);
    let Some(indices) = numbers.iter().map(to_index).collect() else {
        return Err(RowError::new("`waits_for` is not a list of turns", "number the turns of a session from 1"));
    };
    Ok(Some(indices))
}

fn parse_delay(value: &Value) -> Result<Duration, RowError> {
    as_number(value).and_then(to_pause).ok_or_else(|| {
        let cause = format!("`delay` is {}", excerpt(&value.to_string(), 40));
        RowError::new(cause, "write the pause before the row in milliseconds, from 0 up to a year")
    })
}

/// Converts a pause from milliseconds. Returns `None` if it is negative or longer than a year.
pub(in crate::workload::read) fn to_pause(milliseconds: f64) -> Option<Duration> {
    let nanoseconds = (milliseconds * NANOSECONDS_PER_MS).round();
    (0.0..=MAX_PAUSE_MS).contains(&milliseconds).then(|| Duration::from_nanos(nanoseconds as u64))
}

fn take_chat_link(fields: &mut RowFields, row: &Row) -> Result<Option<ChatLink>, RowError> {
    if !matches!(row.body, RowBody::Length { .. }) {
        return Ok(None);
    }
    let Some(parent) = fields.take_text("parent_chat_id")? else { return Ok(None) };
    // A table with a gap in a column of whole numbers is often saved with `7.0` for 7.
    let normalize = |id: String| id.trim().trim_end_matches(".0").to_owned();
    let parent = Some(normalize(parent)).filter(|id| !id.is_empty() && !id.starts_with('-'));
    Ok(Some(ChatLink { id: fields.take_text("chat_id")?.map(normalize), parent }))
}

/// Reads the `blocks` of a frozen line, and gives their ids to the row's body.
fn take_blocks(fields: &mut RowFields, row: &mut Row) -> Result<Option<BlockLayout>, RowError> {
    let RowBody::Length { tokens, block_ids } = &mut row.body else { return Ok(None) };
    if !fields.get("blocks").is_some_and(Value::is_object) {
        return Ok(None);
    }
    let fix = "freeze the trace again";
    let blocks: FrozenBlocks = serde_json::from_value(fields.take("blocks").unwrap_or_default())
        .map_err(|error| RowError::new(format!("`blocks` cannot be read: {}", excerpt(&error.to_string(), 80)), fix))?;
    if blocks.size == 0 || blocks.ids.iter().any(|[first, last]| first > last) {
        return Err(RowError::new("`blocks` has a `size` of 0, or a series of `ids` that goes down", fix));
    }

    // One id too many is enough to show that the count is wrong.
    *block_ids = blocks.expanded_ids().take(tokens.div_ceil(blocks.size) as usize + 1).collect();
    if !block_ids.is_empty() && check_block_count(*tokens, block_ids.len(), blocks.size).is_err() {
        return Err(RowError::new(format!("the ids of `blocks` do not fit {tokens} tokens"), fix));
    }
    Ok(Some(BlockLayout { size: blocks.size, scope: blocks.scope, text_digest: Some(blocks.text_digest) }))
}

/// Checks that a prompt has an id for each full block. A short last block may have one too.
pub(in crate::workload::read) fn check_block_count(tokens: u32, id_count: usize, size: u32) -> Result<(), RowError> {
    let full_blocks = (tokens / size) as usize;
    if id_count == full_blocks || id_count == tokens.div_ceil(size) as usize {
        return Ok(());
    }
    let cause = format!("{tokens} tokens are {full_blocks} full blocks of {size}, but there are {id_count} `hash_ids`");
    Err(RowError::new(cause, "give the request one id for each block"))
}
