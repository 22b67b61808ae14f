//! The output of one request, and when each of its tokens arrived.
//!
//! A chunk may hold several tokens or none, and a server may count tokens that it never sends. The server's count is
//! taken as the total. The tokenizer only divides that total among the chunks, and only if they are not one token each.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use crate::{error::Result, record::DecodeWindow, text::Tokenizer};

const THINKING_STARTS: &str = "<think>";
const THINKING_ENDS: &str = "</think>";
/// The tokens that a server's parser may take out of any reply, and out of one with tool calls.
const MARKUP_TOKENS: u64 = 12;
const TOOL_MARKUP_TOKENS: u64 = 48;
/// Chunks that follow each other faster than this may have been released together.
const BURST_GAP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ChunkKind {
    Answer,
    Reasoning,
    /// A chunk without text that may or may not hold a token.
    Blank,
}

#[derive(Clone, Copy)]
struct OutputChunk {
    at: Instant,
    /// Where its part of the text starts and ends.
    start: u32,
    end: u32,
    kind: ChunkKind,
}

#[derive(Default)]
pub(super) struct ReceivedOutput {
    pub text: String,
    chunks: Vec<OutputChunk>,
    /// The chunks that are not blank.
    pub chunk_count: usize,
}

/// What the server said of a reply that succeeded.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub sent: Instant,
    /// When the finish reason arrived.
    pub finished: Instant,
    /// All output tokens.
    pub tokens: u64,
    pub reasoning_tokens: u64,
    /// Whether the model ended the output, so that the count may include an end token that was not sent.
    pub is_natural: bool,
    /// Whether the request had tools, whose calls are wrapped in tokens that the server does not send.
    pub has_tools: bool,
}

/// When the tokens of a reply arrived.
#[derive(Default)]
pub(super) struct TokenTimes {
    /// The chunks that held tokens.
    pub chunks: Vec<Instant>,
    /// The end of the output, if its last tokens came in no chunk.
    pub end: Option<Instant>,
    pub decode_window: DecodeWindow,
    pub hidden_tokens: Option<u64>,
    pub unseen_tokens: Option<u64>,
}

impl OutputChunk {
    fn text_range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl ReceivedOutput {
    pub fn push(&mut self, at: Instant, kind: ChunkKind, text: &str) {
        let start = self.text.len() as u32;
        self.text += text;
        self.chunks.push(OutputChunk { at, start, end: self.text.len() as u32, kind });
        self.chunk_count += usize::from(kind != ChunkKind::Blank);
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of::<OutputChunk>() * self.chunks.len()
    }

    /// When the chunks that surely held tokens arrived.
    pub fn chunk_times(&self) -> Vec<Instant> {
        self.chunks.iter().filter(|chunk| chunk.kind != ChunkKind::Blank).map(|chunk| chunk.at).collect()
    }

    /// Where the answer starts in the text of a model that writes its reasoning between tags.
    fn end_of_inline_reasoning(&self) -> usize {
        // A chat template may have written the opening tag itself.
        match self.text.find(THINKING_ENDS) {
            Some(tag) => tag + THINKING_ENDS.len(),
            None if self.text.trim_start().starts_with(THINKING_STARTS) => self.text.len(),
            None => 0,
        }
    }

    /// When the first text that is not reasoning arrived.
    pub fn answer_time(&self) -> Option<Instant> {
        let answer_start = self.end_of_inline_reasoning();
        let mut follows_reasoning = answer_start > 0;
        for chunk in &self.chunks {
            follows_reasoning |= chunk.kind == ChunkKind::Reasoning;
            let Range { start, end } = chunk.text_range();
            let text = &self.text[start.max(answer_start).min(end)..end];
            // The blank lines that close the reasoning are not yet the answer.
            let text = if follows_reasoning { text.trim() } else { text };
            if chunk.kind == ChunkKind::Answer && !text.is_empty() {
                return Some(chunk.at);
            }
        }
        None
    }

    pub fn token_times(&self, ending: Ending, tokenizer: &Tokenizer) -> Result<TokenTimes> {
        let (hidden, timed_from) = self.hidden_reasoning(ending, tokenizer)?;
        let (summary, timed) = self.chunks.split_at(timed_from);
        let tokens = match timed_from {
            0 => ending.tokens.saturating_sub(hidden),
            _ => ending.tokens.saturating_sub(ending.reasoning_tokens),
        };
        let mut times = self.divide_tokens(timed, Ending { tokens, ..ending }, tokenizer)?;
        let summary: Vec<Instant> =
            summary.iter().filter(|chunk| chunk.kind != ChunkKind::Blank).map(|chunk| chunk.at).collect();
        times.decode_window.start_chunk += summary.len();
        times.chunks.splice(0..0, summary);
        times.hidden_tokens = Some(hidden).filter(|&hidden| hidden > 0);
        Ok(times)
    }

    /// The reasoning tokens that were never sent, and the first chunk whose tokens can be timed.
    fn hidden_reasoning(&self, ending: Ending, tokenizer: &Tokenizer) -> Result<(u64, usize)> {
        let reasoning = ending.reasoning_tokens.min(ending.tokens);
        let answer = ending.tokens - reasoning;
        if reasoning == 0 || self.end_of_inline_reasoning() > 0 {
            return Ok((0, 0));
        }
        let is_reasoning = |chunk: &OutputChunk| chunk.kind == ChunkKind::Reasoning;
        let Some(last) = self.chunks.iter().rposition(is_reasoning) else {
            // Reasoning that came as ordinary text leaves more chunks than the answer has tokens.
            return Ok((if self.chunk_count as u64 > answer + 1 { 0 } else { reasoning }, 0));
        };
        let is_all = |sent: u64| reasoning <= sent + sent / 10 + 2;
        let reasoning_chunks = self.chunks.iter().filter(|chunk| is_reasoning(chunk)).count() as u64;
        if is_all(reasoning_chunks) {
            return Ok((0, 0));
        }
        let mut sent = self.count(&self.chunks[..=last], tokenizer)?;
        // The answer shows how the tokenizer's counts compare with the server's.
        let answer_text = self.count(&self.chunks[last + 1..], tokenizer)?;
        if answer_text > answer {
            sent = sent * answer / answer_text;
        }
        // A summary's chunks say nothing about the speed of the reasoning, so only the answer is timed.
        Ok(if is_all(sent) { (0, 0) } else { (reasoning - sent.max(reasoning_chunks), last + 1) })
    }

    /// The tokenizer's count of the text of consecutive chunks.
    fn count(&self, chunks: &[OutputChunk], tokenizer: &Tokenizer) -> Result<u64> {
        let Some((first, last)) = chunks.first().zip(chunks.last()) else { return Ok(0) };
        Ok(tokenizer.count(&self.text[first.start as usize..last.end as usize])? as u64)
    }

    /// Divides `ending.tokens` among `all` chunks.
    fn divide_tokens(&self, all: &[OutputChunk], ending: Ending, tokenizer: &Tokenizer) -> Result<TokenTimes> {
        let mut tokens = ending.tokens;
        let token_chunks = all.iter().filter(|chunk| chunk.kind != ChunkKind::Blank).count() as u64;
        let blanks = all.len() as u64 - token_chunks;
        if ending.is_natural && token_chunks > 0 && tokens == token_chunks + 1 {
            tokens -= 1;
        }
        let text_tokens =
            if tokens <= token_chunks { token_chunks } else { self.count(all, tokenizer)?.max(token_chunks) };

        let mut chunks = chunks_with_tokens(all, tokens, text_tokens);
        let taken_blanks = chunks.len() as u64 - token_chunks;
        // The chunk with the finish reason holds the last token where the other blank chunks each held one.
        if taken_blanks > 0 && tokens == chunks.len() as u64 + 1 && !ending.is_natural {
            chunks.push(OutputChunk { at: ending.finished, start: 0, end: 0, kind: ChunkKind::Blank });
        }
        let evident_tokens = text_tokens + chunks.len() as u64 - token_chunks;
        let missing = tokens.saturating_sub(evident_tokens);
        let mut times = TokenTimes { chunks: chunks.iter().map(|chunk| chunk.at).collect(), ..TokenTimes::default() };
        // A server that sends nothing for a token without text was still generating until it finished.
        if chunks.is_empty() || missing > 2 + tokens / 10 {
            times.end = Some(ending.finished);
        }
        let silence = chunks.last().map_or(Duration::ZERO, |last| ending.finished - last.at);
        let span = chunks.first().zip(chunks.last()).map_or(Duration::ZERO, |(first, last)| last.at - first.at);
        // Where the chunks and the tokenizer agree, only a silence before the end can explain many more tokens.
        let is_contradicted = text_tokens <= token_chunks + token_chunks / 10 + 1
            && silence.as_secs_f64() * (evident_tokens as f64) < 0.5 * span.as_secs_f64() * missing as f64;
        let most_tokens = match is_contradicted {
            true => (2 * evident_tokens + 4).min(evident_tokens + evident_tokens / 4 + MARKUP_TOKENS),
            false => 2 * (text_tokens + blanks) + 4,
        };
        if tokens > most_tokens + if ending.has_tools { TOOL_MARKUP_TOKENS } else { 0 } {
            times.unseen_tokens = Some(missing);
            return Ok(times);
        }

        let (head, rest) = chunks.split_at(first_burst(&chunks, span));
        let (Some(first), false) = (head.first(), rest.is_empty()) else { return Ok(times) };
        let mut head_tokens = head.len() as u64;
        if tokens > chunks.len() as u64 {
            let share = self.count(head, tokenizer)? as f64 / evident_tokens as f64;
            // Tokens that no text explains are not in the first chunk, unless the two tokenizers differ throughout.
            let in_chunks = if silence > span / 10 { tokens.min(evident_tokens) } else { tokens };
            head_tokens = ((in_chunks as f64 * share).round() as u64).clamp(head_tokens, tokens - rest.len() as u64);
        }
        let window_tokens = tokens.saturating_sub(head_tokens);
        if !is_buffered(first.at - ending.sent, span, window_tokens) {
            times.decode_window = DecodeWindow { start_chunk: head.len() - 1, tokens: window_tokens };
        }
        Ok(times)
    }
}

/// The chunks that are not blank, and those blank ones that the count of `tokens` needs.
fn chunks_with_tokens(all: &[OutputChunk], tokens: u64, text_tokens: u64) -> Vec<OutputChunk> {
    let is_blank = |chunk: &OutputChunk| chunk.kind == ChunkKind::Blank;
    if !all.iter().any(is_blank) {
        return all.to_vec();
    }
    // The last token may have come with the finish reason.
    let is_one_each = all.len() > 1 && (all.len() as u64..=all.len() as u64 + 1).contains(&tokens);
    if is_one_each && text_tokens < all.len() as u64 {
        return all.to_vec();
    }
    // A blank chunk before any text may be a mere sign of life, so it never counts as the first token here.
    let first_text = all.iter().position(|chunk| !is_blank(chunk)).unwrap_or(all.len());
    let mut needed = if is_one_each { u64::MAX } else { tokens.saturating_sub(text_tokens) };
    let mut kept = Vec::with_capacity(all.len());
    for chunk in all[first_text..].iter().rev() {
        if !is_blank(chunk) {
            kept.push(*chunk);
        } else if needed > 0 {
            kept.push(*chunk);
            needed -= 1;
        }
    }
    kept.reverse();
    kept
}

/// How many chunks arrived together with the first. Their tokens were generated before any of them was sent.
fn first_burst(chunks: &[OutputChunk], span: Duration) -> usize {
    let longest_gap = BURST_GAP.min(span / (8 * chunks.len().max(1) as u32));
    chunks.chunk_by(|one, next| next.at - one.at <= longest_gap).next().map_or(0, <[OutputChunk]>::len)
}

/// Whether a reply was held back and then let go at once: after a long wait, its tokens came faster than is plausible.
fn is_buffered(wait: Duration, span: Duration, tokens: u64) -> bool {
    // A few tokens may be quick by chance, so they must be faster than any model.
    let plausible_gap = if tokens < 8 { BURST_GAP / 20 } else { BURST_GAP };
    span < wait / 20 && span.as_secs_f64() < plausible_gap.as_secs_f64() * tokens as f64
}
