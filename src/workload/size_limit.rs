//! The limit on the size of a population, all of which is held in memory.

use crate::error::{Error, Result};

/// The most prompt tokens in a population: about 7 GB of text.
const MAX_TOKENS: u64 = 1 << 30;
/// The memory that an entry takes in addition to its prompt, counted in tokens.
pub(super) const ENTRY_OVERHEAD_TOKENS: u64 = 64;

/// Returns the memory that this many block ids take, counted in tokens. An id has 8 bytes, and a token about 7.
pub(super) fn block_id_cost(id_count: usize) -> u64 {
    (id_count as u64 * 8).div_ceil(7)
}

/// Checks that a population of this many `entries`, with this many prompt `tokens` in total, is within the limit.
pub(super) fn check_population_size(entries: u64, tokens: u64) -> Result<()> {
    if entries.saturating_mul(ENTRY_OVERHEAD_TOKENS).saturating_add(tokens) > MAX_TOKENS {
        let cause = format!("{entries} entries with about {tokens} tokens are more than a population holds");
        let fix = format!(
            "lower `load.requests`, `load.sessions`, `load.duration`, `load.repeats`, a search's `max_steps` or the lengths: the limit is {MAX_TOKENS} tokens, with {ENTRY_OVERHEAD_TOKENS} more for each entry"
        );
        return Err(Error::input(cause).fix(fix));
    }
    Ok(())
}
