//! Joins the rows of one session, and fills in what their format leaves unsaid: pauses, history and tools.

use std::time::Duration;

use super::turn_fields::{check_block_count, to_pause};
use crate::workload::read::turn::BlockLayout;
use crate::{
    random::RandomStream,
    request::Prompt,
    spec::DatasetFormat,
    workload::{
        frozen_line::AssistantResponses,
        read::{
            row::{Row, RowBody},
            row_error::{LocatedRowError, RowError},
        },
    },
};

const BAILIAN_BLOCK_TOKENS: u32 = 16;
/// The size of the blocks in which the turns of a log share their prefix.
const LOG_BLOCK_TOKENS: u32 = 16;

/// Whether a later turn takes its pause from the timestamps. A frozen line without a `delay` has no pause.
pub(super) fn needs_timestamp(row: &Row) -> bool {
    row.turn.as_ref().is_none_or(|turn| turn.delay.is_none() && turn.number.is_none())
}

/// Returns the first of a session's `rows`, with the others as its `later_turns`. There must be at least one.
pub(super) fn join_turns(mut rows: Vec<Row>) -> Result<Row, LocatedRowError> {
    if let [only] = &rows[..] {
        let is_frozen_request = only.is_frozen && only.turn.is_none();
        if is_frozen_request || only.later_turns.is_some() {
            return Ok(rows.remove(0));
        }
    }
    if is_from_log(&rows[0]) {
        // A log is often in the order in which its requests ended.
        rows.sort_by(|a, b| a.timestamp.unwrap_or(0.0).total_cmp(&b.timestamp.unwrap_or(0.0)));
        share_growing_prefix(&mut rows);
    }
    for index in 0..rows.len() {
        let (earlier, rest) = rows.split_at_mut(index);
        let row = &mut rest[0];
        complete_turn(row, earlier).map_err(|error| error.on_line(row.line))?;
    }

    let mut first = rows.remove(0);
    if first.name.is_none() {
        let chat_id = first.turn.as_ref().and_then(|turn| turn.chat.as_ref()?.id.as_ref());
        first.name = chat_id.map(|id| format!("chat-{id}"));
    }
    first.later_turns = Some(rows);
    Ok(first)
}

/// Whether a row is a request as a server saw it, so that its text or its length includes the history.
fn is_from_log(row: &Row) -> bool {
    !matches!(row.format, DatasetFormat::Frozen | DatasetFormat::Prompts | DatasetFormat::Mooncake)
}

fn complete_turn(row: &mut Row, earlier: &[Row]) -> Result<(), RowError> {
    let previous = find_previous_turn(row, earlier)?;
    if let Some(previous) = previous
        && needs_timestamp(row)
    {
        let pause = gap_between(previous, row)?;
        row.turn.get_or_insert_default().delay = pause;
    }

    let turn = row.turn.get_or_insert_default();
    if let RowBody::Length { tokens, block_ids } = &row.body
        && turn.blocks.is_none()
        && turn.chat.is_some()
    {
        if !block_ids.is_empty() {
            check_block_count(*tokens, block_ids.len(), BAILIAN_BLOCK_TOKENS)?;
        }
        turn.blocks = Some(BlockLayout { size: BAILIAN_BLOCK_TOKENS, scope: 0, text_digest: None });
    }

    let is_text_input = row.format == DatasetFormat::Frozen && matches!(row.body, RowBody::Prompt(Prompt::Text(_)));
    let is_input_length = row.format == DatasetFormat::Mooncake && turn.blocks.is_none();
    if is_input_length && turn.responses == Some(AssistantResponses::Recorded) {
        let cause = "a row with `input_length` joins the history of its session, and cannot be a recorded one";
        return Err(RowError::new(cause, "remove its `assistant_responses` or `message_mode`"));
    }
    if is_text_input || is_input_length {
        turn.responses.get_or_insert(AssistantResponses::Live);
    }

    // A history that has tool calls needs the tools. A frozen line has all its fields already.
    if turn.responses == Some(AssistantResponses::Live)
        && turn.number.is_none()
        && let Some(tools) = previous.and_then(|previous| previous.extra.as_ref()?.get("tools"))
    {
        row.extra.get_or_insert_default().entry("tools").or_insert_with(|| tools.clone());
    }
    Ok(())
}

/// Returns the first turn that a row waits for, and checks that all of them are `earlier` ones.
fn find_previous_turn<'a>(row: &Row, earlier: &'a [Row]) -> Result<Option<&'a Row>, RowError> {
    let Some(indices) = row.turn.as_ref().and_then(|turn| turn.waits_for.as_ref()) else { return Ok(earlier.last()) };
    for (position, &index) in indices.iter().enumerate() {
        if index as usize >= earlier.len() {
            let cause = format!("this row is turn {}, and waits for turn {}", earlier.len() + 1, index + 1);
            return Err(RowError::new(cause, "name only earlier turns in `waits_for`, so that there is no cycle"));
        }
        if indices[..position].contains(&index) {
            return Err(RowError::new(format!("`waits_for` has turn {} twice", index + 1), "name it once"));
        }
    }
    Ok(indices.first().map(|&index| &earlier[index as usize]))
}

/// Returns the time between the timestamps of two turns, if both have one, less the earlier one's latency if it is known.
fn gap_between(previous: &Row, row: &Row) -> Result<Option<Duration>, RowError> {
    let (Some(previous_ms), Some(timestamp_ms)) = (previous.timestamp, row.timestamp) else { return Ok(None) };
    // Rounding to microseconds removes the noise of converting seconds.
    let gap_ms = ((timestamp_ms - previous_ms) * 1e3).round() / 1e3;
    match to_pause(gap_ms) {
        Some(pause) => Ok(Some(pause.saturating_sub(previous.latency_ms.and_then(to_pause).unwrap_or_default()))),
        None => Err(RowError::new(
            format!("this turn's timestamp is {gap_ms} ms after that of line {}, which it follows", previous.line),
            "put the turns of a session in the order of their times, or give each a `delay`",
        )),
    }
}

/// Gives block ids to the rows of a log that have only a length, so that each prompt extends the one before it.
///
/// A prompt that is shorter than the one before cannot hold its history, and so shares nothing with it.
fn share_growing_prefix(rows: &mut [Row]) {
    let name = rows[0].name.as_deref().unwrap_or_default();
    let scope = BlockLayout::local_scope(name, rows[0].number);
    let mut first_id = 0;
    let mut previous_tokens = 0;
    for row in rows {
        let RowBody::Length { tokens, block_ids } = &mut row.body else { continue };
        if *tokens < previous_tokens {
            first_id += u64::from(previous_tokens / LOG_BLOCK_TOKENS);
        }
        previous_tokens = *tokens;
        *block_ids = (first_id..).take((*tokens / LOG_BLOCK_TOKENS) as usize).collect();
        row.turn.get_or_insert_default().blocks =
            Some(BlockLayout { size: LOG_BLOCK_TOKENS, scope, text_digest: None });
    }
}

impl BlockLayout {
    /// Returns a scope for the session with this name and this place in its file. It is exact as a JSON number.
    pub(in crate::workload::read) fn local_scope(name: &str, number: u64) -> u64 {
        let bits = RandomStream::new(0, &format!("scope {name}"), &[number]).next_u64();
        (bits >> (u64::BITS - f64::MANTISSA_DIGITS)).max(1)
    }
}
