//! Finds the common words that are one token each under a server's tokenizer, with two calls.
//!
//! A tokenize route gives only ids. So the words are sent with a marker word between them, and the number of ids
//! between two markers is the length of a word.

use crate::{
    error::Result,
    text::{SpecialTokens, Tokenizer, common_words},
};

/// This word is not among the common ones, and no token of one of them spells it after a space.
const MARKER: &str = "and";

/// Returns the words that are one token both after a space and at the start of a text, in alphabetical order.
pub(super) fn find_one_token_words(tokenizer: &Tokenizer) -> Result<Vec<String>> {
    let words: Vec<&str> = common_words().collect();
    let Some(after_space) = lengths_after(" ", &words, tokenizer)? else { return Ok(Vec::new()) };
    let Some(after_newline) = lengths_after("\n", &words, tokenizer)? else { return Ok(Vec::new()) };

    // At the start of a text, a tokenizer treats a word as it does either after a space or after a newline.
    // The newline is one token, or none if the tokenizer drops it.
    let newline_and_one_token = after_newline.iter().copied().min().unwrap_or(0).min(2);
    let is_one_token = |index: &usize| after_space[*index] == 1 && after_newline[*index] == newline_and_one_token;
    Ok((0..words.len()).filter(is_one_token).map(|index| words[index].to_owned()).collect())
}

/// Returns the tokens of each word together with the `separator` before it, or `None` if the marker does not stay one
/// token of its own.
fn lengths_after(separator: &str, words: &[&str], tokenizer: &Tokenizer) -> Result<Option<Vec<usize>>> {
    let marked_words: String = words.iter().map(|word| format!("{separator}{word} {MARKER}")).collect();
    let ids = tokenizer.encode(&format!("I {MARKER}{marked_words}"), SpecialTokens::Omit)?;
    let Some((marker_id, ids)) = ids.split_last() else { return Ok(None) };
    let lengths: Vec<usize> = ids.split(|id| id == marker_id).skip(1).map(<[u32]>::len).collect();
    Ok((lengths.len() == words.len()).then_some(lengths))
}
