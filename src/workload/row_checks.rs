//! What can be told only from all the chosen rows together: their sessions, their unit of time and their block size.

use std::collections::HashMap;

use super::read::{Body, Fault, Row};
use crate::{
    error::{Error, Result},
    request::Prompt,
    spec::Format,
    text::excerpt,
};

/// Mooncake's and AIPerf's traces have blocks of this many tokens.
const USUAL_BLOCK_TOKENS: u32 = 512;
/// Rows this close on average are more likely seconds than milliseconds apart, with whole and with fractional times.
const SHORTEST_WHOLE_GAP_MS: f64 = 3.0;
const SHORTEST_FRACTIONAL_GAP_MS: f64 = 50.0;
/// SPEED-Bench has this notice in place of the prompts that it may not distribute.
const PLACEHOLDER: &str = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE";

/// Whether a row holds a dataset's stock notice where its prompt should be.
pub(super) fn is_placeholder(body: &Body) -> bool {
    match body {
        Body::Prompt(Prompt::Text(text)) => text.contains(PLACEHOLDER),
        Body::Prompt(Prompt::Chat(messages)) | Body::Conversation(messages) => {
            messages.iter().any(|message| message.text().contains(PLACEHOLDER))
        }
        Body::Length { .. } => false,
    }
}

/// Refuses rows that are turns of one conversation: each would be sent without the earlier ones, and without waiting.
pub(super) fn check_sessions<'a>(name: &str, rows: impl Iterator<Item = &'a Row>) -> Result<()> {
    let mut lines = HashMap::new();
    // A row of the other formats holds its whole conversation.
    for row in rows.filter(|row| matches!(row.format, Format::Frozen | Format::Prompts | Format::Mooncake)) {
        let Some(session) = row.name.as_ref().filter(|_| !row.is_own_entry) else { continue };
        if let Some(earlier) = lines.insert(session, row.line) {
            let cause = format!(
                "this row and line {earlier} have the `session_id` `{}`, so they are turns of one conversation, which inferlab does not play",
                excerpt(session, 60)
            );
            let fix = "keep one row of each session, or remove `session_id` to send each row as a request of its own";
            return Err(Fault::new(cause, fix).in_file(name, row.line));
        }
    }
    Ok(())
}

/// Refuses times that were taken for milliseconds and look like seconds.
pub(super) fn check_time_unit<'a>(name: &str, rows: impl Iterator<Item = &'a Row>) -> Result<()> {
    let times: Vec<f64> = rows.filter(|row| row.is_unit_assumed).filter_map(|row| row.timestamp).collect();
    let span = times.iter().copied().fold(f64::MIN, f64::max) - times.iter().copied().fold(f64::MAX, f64::min);
    let are_whole = times.iter().all(|time| time.fract() == 0.0);
    let shortest_gap = if are_whole { SHORTEST_WHOLE_GAP_MS } else { SHORTEST_FRACTIONAL_GAP_MS };
    if span > 0.0 && span < shortest_gap * (times.len() - 1) as f64 {
        let cause = format!(
            "the timestamps of {} rows of {name} span only {span}, which could be seconds or milliseconds",
            times.len()
        );
        return Err(Error::input(cause).fix("set `source.timestamp_unit` to `s` or `ms`"));
    }
    Ok(())
}

/// The number of tokens that one of the rows' `hash_ids` names.
pub(super) fn block_size<'a>(name: &str, rows: impl Iterator<Item = &'a Row>) -> Result<u32> {
    // A row's short last block has an id in most traces, and none in some.
    let mut smallest_with_id = 1;
    let mut smallest_without_id = 1;
    let mut largest = u32::MAX;
    for row in rows {
        let Body::Length { tokens, blocks } = &row.body else { continue };
        let ids @ 1.. = blocks.len() as u32 else { continue };
        smallest_with_id = smallest_with_id.max(tokens.div_ceil(ids));
        smallest_without_id = smallest_without_id.max(tokens / (ids + 1) + 1);
        largest = largest.min(tokens.saturating_sub(1).checked_div(ids - 1).unwrap_or(u32::MAX));
        if smallest_without_id > largest {
            let cause =
                format!("{ids} `hash_ids` do not fit {tokens} tokens in blocks of the size that the other rows have");
            return Err(Fault::new(cause, "give every row one id for each block, of one size").in_file(name, row.line));
        }
    }
    let powers_of_two = [smallest_with_id, smallest_without_id].map(u32::next_power_of_two);
    let mut usual = [USUAL_BLOCK_TOKENS].into_iter().chain(powers_of_two);
    match usual.find(|size| (smallest_without_id..=largest).contains(size)) {
        Some(size) => Ok(size),
        None if smallest_with_id == largest || smallest_without_id == largest => Ok(largest),
        None => Err(Error::input(format!(
            "the `hash_ids` of {name} fit blocks of any size from {smallest_without_id} to {largest} tokens"
        ))
        .fix("play more of its rows, so that they show the size")),
    }
}
