//! Infers from a trace's rows how many tokens each of their `hash_ids` stands for.

use crate::{
    error::{Error, Result},
    workload::read::{Row, RowBody, RowError},
};

/// Mooncake's and AIPerf's traces have blocks of this many tokens.
const DEFAULT_BLOCK_TOKENS: u32 = 512;

/// Returns a block size that fits the length and the number of ids of every row.
///
/// The default size is preferred, then a power of two. Any other size must be the only one that fits.
pub(super) fn infer_block_tokens<'a>(file_name: &str, rows: impl Iterator<Item = &'a Row>) -> Result<u32> {
    // A row's short last block has an id in most traces, and none in some. Allowing for none gives the lower minimum.
    let mut min_if_last_has_id = 1;
    let mut min_size = 1;
    let mut max_size = u32::MAX;
    for row in rows {
        let RowBody::Length { tokens, block_ids } = &row.body else { continue };
        let id_count = block_ids.len() as u32;
        if id_count == 0 {
            continue;
        }

        min_if_last_has_id = min_if_last_has_id.max(tokens.div_ceil(id_count));
        min_size = min_size.max(tokens / (id_count + 1) + 1);
        if id_count > 1 {
            // The blocks before the last must leave it at least one token.
            max_size = max_size.min(tokens.saturating_sub(1) / (id_count - 1));
        }
        if min_size > max_size {
            let cause = format!(
                "{id_count} `hash_ids` do not fit {tokens} tokens in blocks of the size that the other rows have"
            );
            let error = RowError::new(cause, "give every row one id for each block, of one size");
            return Err(error.at_name(file_name, row.line));
        }
    }

    let preferred_sizes = [DEFAULT_BLOCK_TOKENS, min_if_last_has_id.next_power_of_two(), min_size.next_power_of_two()];
    if let Some(size) = preferred_sizes.into_iter().find(|size| (min_size..=max_size).contains(size)) {
        return Ok(size);
    }
    if min_if_last_has_id == max_size || min_size == max_size {
        return Ok(max_size);
    }
    let cause = format!("the `hash_ids` of {file_name} fit blocks of any size from {min_size} to {max_size} tokens");
    Err(Error::input(cause).fix("play more of its rows, so that they show the size"))
}
