//! Holds the rules on prefixes that pages and slots share.

use crate::engine::program::PAGE_SIZE;

/// A shorter prefix is not reused, because prompts share that much by chance.
pub(super) const MIN_REUSED_TOKENS: usize = PAGE_SIZE;

pub(super) fn common_prefix_len(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}
