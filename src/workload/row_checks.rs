//! What the chosen rows of a file show: whether they hold real prompts, and the size of a trace's blocks.

use super::read::{Body, Row, RowError};
use crate::{
    error::{Error, Result},
    request::Prompt,
};

/// Mooncake's and AIPerf's traces have blocks of this many tokens.
const USUAL_BLOCK_TOKENS: u32 = 512;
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
            return Err(
                RowError::new(cause, "give every row one id for each block, of one size").in_file(name, row.line)
            );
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
