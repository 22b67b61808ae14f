//! English words that are one token in nearly every vocabulary, both after a space and at the start of a line.
//!
//! They enter the digests of populations, so the list must never change.

/// The number of letters in each of the [`short_common_words`].
pub(super) const SHORT_WORD_LETTERS: usize = 4;

/// Returns the words, in alphabetical order.
pub(crate) fn common_words() -> impl Iterator<Item = &'static str> {
    include_str!("common_words.txt").split_ascii_whitespace()
}

/// Returns words of one length, which also have equal token counts under a tokenizer that spells them out.
pub(crate) fn short_common_words() -> impl Iterator<Item = &'static str> {
    common_words().filter(|word| word.len() == SHORT_WORD_LETTERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_are_distinct_and_sorted_as_a_binary_search_needs() {
        let words: Vec<&str> = common_words().collect();
        assert!(words.is_sorted_by(|word, next| word < next));
        assert!(words.iter().all(|word| word.bytes().all(|byte| byte.is_ascii_lowercase())));
        assert!(short_common_words().count() > 300);
    }
}
