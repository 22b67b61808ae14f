//! The text of one reply, with the arrival time of each of its chunks.

use tokio::time::Instant;

use crate::{
    error::Result,
    text::{Tokenizer, count_pieces},
};

pub(super) const REASONING_START_TAG: &str = "<think>";
pub(super) const REASONING_END_TAG: &str = "</think>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ChunkKind {
    Answer,
    Reasoning,
    /// The chunk has no text, and may or may not hold a token.
    Blank,
}

#[derive(Clone, Copy)]
pub(super) struct OutputChunk {
    pub at: Instant,
    pub kind: ChunkKind,
    /// The chunk's part of the reply's text is the bytes from `start` to `end`.
    start: u32,
    end: u32,
}

impl OutputChunk {
    pub fn blank(at: Instant) -> Self {
        Self { at, kind: ChunkKind::Blank, start: 0, end: 0 }
    }

    pub fn is_blank(&self) -> bool {
        self.kind == ChunkKind::Blank
    }

    pub fn is_reasoning(&self) -> bool {
        self.kind == ChunkKind::Reasoning
    }
}

#[derive(Default)]
pub(super) struct ReceivedOutput {
    /// The text of all chunks, reasoning included.
    pub text: String,
    pub chunks: Vec<OutputChunk>,
    /// The number of chunks that surely held a token, which are all but the blank ones.
    pub token_chunk_count: usize,
}

impl ReceivedOutput {
    pub fn push(&mut self, at: Instant, kind: ChunkKind, text: &str) {
        let start = self.text.len() as u32;
        self.text += text;
        self.chunks.push(OutputChunk { at, kind, start, end: self.text.len() as u32 });
        self.token_chunk_count += usize::from(kind != ChunkKind::Blank);
    }

    pub fn memory_bytes(&self) -> usize {
        self.text.len() + size_of::<OutputChunk>() * self.chunks.len()
    }

    pub fn token_chunk_times(&self) -> Vec<Instant> {
        token_chunk_times(&self.chunks)
    }

    /// Returns the tokenizer's count of the text of consecutive chunks.
    ///
    /// Without a vocabulary this is a low estimate, in which a chunk that looks like one token counts as one.
    pub fn count_tokens(&self, chunks: &[OutputChunk], tokenizer: &Tokenizer) -> Result<u64> {
        if !tokenizer.has_vocabulary() {
            let texts = chunks.iter().map(|chunk| &self.text[chunk.start as usize..chunk.end as usize]);
            return Ok(texts.map(count_pieces).sum::<usize>() as u64);
        }
        let Some((first, last)) = chunks.first().zip(chunks.last()) else { return Ok(0) };
        Ok(tokenizer.count_tokens(&self.text[first.start as usize..last.end as usize])? as u64)
    }

    /// Returns the length of the reasoning that the model wrote between tags at the start of its text.
    pub fn inline_reasoning_bytes(&self) -> usize {
        inline_reasoning_bytes(&self.text)
    }

    /// Returns when the first text that is not reasoning arrived.
    pub fn answer_time(&self) -> Option<Instant> {
        let answer_start = self.inline_reasoning_bytes();
        let mut follows_reasoning = answer_start > 0;
        for chunk in &self.chunks {
            follows_reasoning |= chunk.is_reasoning();
            let end = chunk.end as usize;
            let start = answer_start.clamp(chunk.start as usize, end);
            let text = &self.text[start..end];
            // The blank lines that close the reasoning are not yet the answer.
            let text = if follows_reasoning { text.trim() } else { text };
            if chunk.kind == ChunkKind::Answer && !text.is_empty() {
                return Some(chunk.at);
            }
        }
        None
    }
}

/// Returns the length of the reasoning between tags at the start of `text`.
pub(super) fn inline_reasoning_bytes(text: &str) -> usize {
    // The start tag may be missing, since a chat template can write it into the prompt.
    match text.find(REASONING_END_TAG) {
        Some(position) => position + REASONING_END_TAG.len(),
        None if text.trim_start().starts_with(REASONING_START_TAG) => text.len(),
        None => 0,
    }
}

/// Returns the arrival times of the chunks that are not blank.
pub(super) fn token_chunk_times(chunks: &[OutputChunk]) -> Vec<Instant> {
    chunks.iter().filter(|chunk| !chunk.is_blank()).map(|chunk| chunk.at).collect()
}
