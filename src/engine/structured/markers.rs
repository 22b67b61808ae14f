//! Names the markers with which models divide a reply, and finds them in streamed text.

pub(super) const REASONING_START: &str = "<think>";
pub(super) const REASONING_END: &str = "</think>";

/// A tokenizer may have these as special tokens, which have no text. In a structured reply they are spelled out.
pub(super) const SPELLED_TOKENS: [&str; 7] =
    [REASONING_START, REASONING_END, "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"];

/// Returns the length of `text` without an ending that may be the start of `marker`.
pub(super) fn length_before_partial(text: &str, marker: &str) -> usize {
    let earliest = text.len().saturating_sub(marker.len());
    let is_partial = |&offset: &usize| text.get(offset..).is_some_and(|ending| marker.starts_with(ending));
    (earliest..text.len()).find(is_partial).unwrap_or(text.len())
}

/// Removes the first `length` bytes of `text`, and returns them.
pub(super) fn take_front(text: &mut String, length: usize) -> String {
    text.drain(..length).collect()
}

pub(super) fn remove_leading_space(text: &mut String) {
    let length = text.len() - text.trim_ascii_start().len();
    text.drain(..length);
}
