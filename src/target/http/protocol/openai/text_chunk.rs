//! Recognizes a chunk that differs from an earlier one only in its text, so that its other fields need no parsing.
//!
//! Most servers repeat the same id, model and empty fields around every token.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The bytes around the text of a chunk that held nothing but text.
pub(super) struct TextChunkPattern {
    without_text: Box<[u8]>,
    text_start: usize,
}

#[derive(Deserialize)]
struct RawChunk<'a> {
    #[serde(borrow)]
    choices: [RawChoice<'a>; 1],
}

#[derive(Deserialize)]
struct RawChoice<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    delta: Option<RawDelta<'a>>,
}

#[derive(Deserialize)]
struct RawDelta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

impl TextChunkPattern {
    /// Takes a chunk whose only event was this text. Returns `None` unless one string of the chunk is all of the text.
    pub fn learn(chunk: &[u8], text: &str) -> Option<Self> {
        let RawChunk { choices: [choice] } = serde_json::from_slice(chunk).ok()?;
        let mut strings = choice.text.into_iter().chain(choice.delta.and_then(|delta| delta.content));
        let string =
            strings.find(|string| parse_text(string.get().as_bytes()).is_some_and(|found| found == text))?.get();
        let text_start = string.as_ptr().addr() - chunk.as_ptr().addr();
        Some(Self {
            without_text: [&chunk[..text_start], &chunk[text_start + string.len()..]].concat().into(),
            text_start,
        })
    }

    /// Returns the text of a chunk that has this pattern.
    pub fn text_of(&self, chunk: &[u8]) -> Option<String> {
        let (before, after) = self.without_text.split_at(self.text_start);
        parse_text(chunk.strip_prefix(before)?.strip_suffix(after)?)
    }
}

/// Parses one JSON string. An empty one means something else than text does.
fn parse_text(json: &[u8]) -> Option<String> {
    serde_json::from_slice(json).ok().filter(|text: &String| !text.is_empty())
}
