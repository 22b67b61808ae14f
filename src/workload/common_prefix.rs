//! Measures the prefix that two rows of tokens have in common.

/// Returns the number of leading tokens that two sequences have in common.
pub(super) fn common_prefix_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
