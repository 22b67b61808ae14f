//! Works out when the tokens of a successful reply arrived, and over which of them TPOT can be measured.
//!
//! A chunk may hold several tokens or none, and a server may count tokens that it never sends. The server's count is
//! taken as the total. The tokenizer only divides that total among the chunks, and only if they are not one token each.
//! A tokenizer without a vocabulary can only estimate that. A reply whose TPOT would rest on the estimate gets none.

use std::time::Duration;

use tokio::time::Instant;

use super::output::{OutputChunk, ReceivedOutput, token_chunk_times};
use crate::{error::Result, record::DecodeWindow, text::Tokenizer};

/// A server's parser may take this many tokens of markup out of any reply.
const MARKUP_TOKENS: u64 = 12;
/// It may take this many more out of a reply with tool calls.
const TOOL_MARKUP_TOKENS: u64 = 48;
/// Chunks that follow each other faster than this may have been released together.
const BURST_GAP: Duration = Duration::from_millis(1);
/// If a larger share of a reply came in its first burst, an estimate of that share is too coarse for TPOT.
const MAX_ESTIMATED_BURST_SHARE: f64 = 0.2;
/// The window of a reply whose TPOT only a tokenizer could give.
const UNKNOWN_WINDOW: DecodeWindow = DecodeWindow { start_chunk: 0, tokens: 0, needs_tokenizer: true };

/// What is known of a reply apart from its chunks.
#[derive(Clone, Copy)]
pub(super) struct ReplyFacts {
    pub sent_at: Instant,
    /// When the finish reason arrived.
    pub finished_at: Instant,
    /// The number of output tokens, reasoning included.
    pub tokens: u64,
    pub reasoning_tokens: u64,
    /// The model ended the output, so the count may include an end token that was not sent.
    pub ended_naturally: bool,
    /// The request had tools, whose calls are wrapped in tokens that the server does not send.
    pub has_tools: bool,
}

#[derive(Default)]
pub(super) struct TokenTimes {
    /// The arrival times of the chunks that held tokens.
    pub chunks: Vec<Instant>,
    /// The end of the output, if its last tokens came in no chunk.
    pub output_end: Option<Instant>,
    pub decode_window: DecodeWindow,
    /// The number of reasoning tokens that the server counted and did not send.
    pub hidden_tokens: Option<u64>,
    /// The number of counted tokens that nothing explains, if that is too large to believe.
    pub unseen_tokens: Option<u64>,
}

pub(super) fn token_times(output: &ReceivedOutput, reply: ReplyFacts, tokenizer: &Tokenizer) -> Result<TokenTimes> {
    let hidden = find_hidden_reasoning(output, reply, tokenizer)?;
    // The chunks of a summary say nothing about the speed of the reasoning, so only the answer after them is timed.
    let (summary_chunks, timed_chunks) = output.chunks.split_at(hidden.summary_chunks);
    let untimed_tokens = if summary_chunks.is_empty() { hidden.tokens } else { reply.reasoning_tokens };
    let timed_reply = ReplyFacts { tokens: reply.tokens.saturating_sub(untimed_tokens), ..reply };
    let mut times = time_chunks(output, timed_chunks, timed_reply, tokenizer)?;

    let summary_times = token_chunk_times(summary_chunks);
    times.decode_window.start_chunk += summary_times.len();
    times.chunks.splice(0..0, summary_times);
    times.hidden_tokens = (hidden.tokens > 0).then_some(hidden.tokens);
    Ok(times)
}

/// Reasoning that the server counted and did not send.
#[derive(Default)]
struct HiddenReasoning {
    tokens: u64,
    /// This many chunks at the start of the reply are a summary that was sent in its place.
    summary_chunks: usize,
}

fn find_hidden_reasoning(output: &ReceivedOutput, reply: ReplyFacts, tokenizer: &Tokenizer) -> Result<HiddenReasoning> {
    let nothing_hidden = Ok(HiddenReasoning::default());
    let reasoning_tokens = reply.reasoning_tokens.min(reply.tokens);
    let answer_tokens = reply.tokens - reasoning_tokens;
    if reasoning_tokens == 0 || output.inline_reasoning_bytes() > 0 {
        return nothing_hidden;
    }
    let Some(last_reasoning) = output.chunks.iter().rposition(OutputChunk::is_reasoning) else {
        // Reasoning that came as ordinary text leaves more chunks than the answer has tokens.
        if output.token_chunk_count as u64 > answer_tokens + 1 {
            return nothing_hidden;
        }
        return Ok(HiddenReasoning { tokens: reasoning_tokens, summary_chunks: 0 });
    };

    // Two counts of the same text may differ by 10% and two tokens.
    let covers_reasoning = |sent_tokens: u64| reasoning_tokens <= sent_tokens.saturating_add(sent_tokens / 10 + 2);
    let reasoning_chunk_count = output.chunks.iter().filter(|chunk| chunk.is_reasoning()).count() as u64;
    if covers_reasoning(reasoning_chunk_count) {
        return nothing_hidden;
    }
    let (reasoning_chunks, answer_chunks) = output.chunks.split_at(last_reasoning + 1);
    let mut sent_tokens = output.count_tokens(reasoning_chunks, tokenizer)?;
    // If the tokenizer counts more tokens in the answer than the server does, it overcounts the reasoning alike.
    // An estimate is corrected in both directions.
    let recounted_answer = output.count_tokens(answer_chunks, tokenizer)?;
    if recounted_answer > answer_tokens || (recounted_answer > 0 && !tokenizer.has_vocabulary()) {
        sent_tokens = sent_tokens.saturating_mul(answer_tokens) / recounted_answer;
    }
    if covers_reasoning(sent_tokens) {
        return nothing_hidden;
    }
    let tokens = reasoning_tokens - sent_tokens.max(reasoning_chunk_count);
    Ok(HiddenReasoning { tokens, summary_chunks: reasoning_chunks.len() })
}

/// The server's count of tokens, beside what the chunks show.
struct TokenEvidence {
    /// The server's count, without an end token that was not sent.
    counted_tokens: u64,
    /// The number of chunks that are not blank.
    text_chunks: u64,
    blank_chunks: u64,
    /// The number of tokens in the text, which is at least one for each of `text_chunks`.
    text_tokens: u64,
    /// The chunks that are taken to have held tokens, blank ones included.
    token_chunks: Vec<OutputChunk>,
    /// The time from the first of those chunks to the last.
    span: Duration,
    /// The time from the last of those chunks to the finish reason.
    final_silence: Duration,
}

impl TokenEvidence {
    fn gather(
        output: &ReceivedOutput,
        chunks: &[OutputChunk],
        reply: ReplyFacts,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        let text_chunks = chunks.iter().filter(|chunk| !chunk.is_blank()).count() as u64;
        let has_unsent_end_token = reply.ended_naturally && text_chunks > 0 && reply.tokens == text_chunks + 1;
        let counted_tokens = reply.tokens - u64::from(has_unsent_end_token);
        let mut text_tokens = text_chunks;
        if counted_tokens > text_chunks {
            text_tokens = output.count_tokens(chunks, tokenizer)?.max(text_chunks);
        }

        let mut token_chunks = select_token_chunks(chunks, counted_tokens, text_tokens);
        // Where blank chunks held a token each and one token is left, the chunk with the finish reason held that one.
        let has_blank_tokens = token_chunks.len() as u64 > text_chunks;
        if has_blank_tokens && counted_tokens == token_chunks.len() as u64 + 1 && !reply.ended_naturally {
            token_chunks.push(OutputChunk::blank(reply.finished_at));
        }

        let ends = token_chunks.first().zip(token_chunks.last());
        Ok(Self {
            counted_tokens,
            text_chunks,
            blank_chunks: chunks.len() as u64 - text_chunks,
            text_tokens,
            span: ends.map_or(Duration::ZERO, |(first, last)| last.at - first.at),
            final_silence: ends.map_or(Duration::ZERO, |(_, last)| reply.finished_at - last.at),
            token_chunks,
        })
    }

    /// Returns the number of tokens that the text and the selected blank chunks account for.
    fn seen_tokens(&self) -> u64 {
        self.text_tokens + self.token_chunks.len() as u64 - self.text_chunks
    }

    fn missing_tokens(&self) -> u64 {
        self.counted_tokens.saturating_sub(self.seen_tokens())
    }

    /// Returns the largest count of tokens that these chunks make believable.
    fn max_believable_tokens(&self) -> u64 {
        let seen = self.seen_tokens();
        let is_one_token_per_chunk = self.text_tokens <= self.text_chunks + self.text_chunks / 10 + 1;
        // The missing tokens may have been generated in the silence, at up to twice the speed of the others.
        let is_silence_too_short = self.final_silence.as_secs_f64() * (seen as f64)
            < 0.5 * self.span.as_secs_f64() * self.missing_tokens() as f64;
        if is_one_token_per_chunk && is_silence_too_short {
            // The chunks and the tokenizer agree with each other, so the server's count gets little room.
            (2 * seen + 4).min(seen + seen / 4 + MARKUP_TOKENS)
        } else {
            // The server's tokenizer may be another than ours, and count up to twice as many.
            2 * (self.text_tokens + self.blank_chunks) + 4
        }
    }
}

/// Divides `reply.tokens` among `chunks`.
fn time_chunks(
    output: &ReceivedOutput,
    chunks: &[OutputChunk],
    reply: ReplyFacts,
    tokenizer: &Tokenizer,
) -> Result<TokenTimes> {
    let evidence = TokenEvidence::gather(output, chunks, reply, tokenizer)?;
    let arrival_times = evidence.token_chunks.iter().map(|chunk| chunk.at).collect();
    let mut times = TokenTimes { chunks: arrival_times, ..TokenTimes::default() };

    // A server that sends nothing for a token without text was still generating until it finished.
    let many_are_missing = evidence.missing_tokens() > 2 + evidence.counted_tokens / 10;
    if evidence.token_chunks.is_empty() || many_are_missing {
        times.output_end = Some(reply.finished_at);
    }

    let tool_markup = if reply.has_tools { TOOL_MARKUP_TOKENS } else { 0 };
    if evidence.counted_tokens > evidence.max_believable_tokens() + tool_markup {
        // Without a vocabulary, the count is proven wrong only if it is above one token for each byte.
        let max_possible_tokens = output.text.len() as u64 + evidence.blank_chunks + MARKUP_TOKENS + tool_markup;
        if tokenizer.has_vocabulary() || evidence.counted_tokens > max_possible_tokens {
            times.unseen_tokens = Some(evidence.missing_tokens());
        } else if evidence.token_chunks.len() > 1 {
            times.decode_window = UNKNOWN_WINDOW;
        }
    } else if let Some(window) = decode_window(output, &evidence, reply, tokenizer)? {
        times.decode_window = window;
    }
    Ok(times)
}

/// Returns the tokens after the first burst of chunks, or `None` if their arrival does not show the speed of decoding.
fn decode_window(
    output: &ReceivedOutput,
    evidence: &TokenEvidence,
    reply: ReplyFacts,
    tokenizer: &Tokenizer,
) -> Result<Option<DecodeWindow>> {
    let chunks = &evidence.token_chunks;
    let tokens = evidence.counted_tokens;
    let (burst, later_chunks) = chunks.split_at(first_burst_length(chunks, evidence.span));
    if later_chunks.is_empty() {
        return Ok(None);
    }

    let mut burst_tokens = burst.len() as u64;
    if tokens > chunks.len() as u64 {
        let burst_share = output.count_tokens(burst, tokenizer)? as f64 / evidence.seen_tokens() as f64;
        let has_larger_chunks = tokens > (chunks.len() + chunks.len() / 10 + 1) as u64;
        if !tokenizer.has_vocabulary() && has_larger_chunks && burst_share > MAX_ESTIMATED_BURST_SHARE {
            return Ok(Some(UNKNOWN_WINDOW));
        }
        // Missing tokens belong to a long final silence if there is one. Otherwise the tokenizers differ throughout.
        let has_long_silence = evidence.final_silence > evidence.span / 10;
        let tokens_in_chunks = if has_long_silence { tokens.min(evidence.seen_tokens()) } else { tokens };
        let estimate = (tokens_in_chunks as f64 * burst_share).round() as u64;
        // Every chunk held at least one token.
        burst_tokens = estimate.clamp(burst.len() as u64, tokens - later_chunks.len() as u64);
    }

    let window_tokens = tokens.saturating_sub(burst_tokens);
    if was_buffered(burst[0].at - reply.sent_at, evidence.span, window_tokens) {
        return Ok(None);
    }
    Ok(Some(DecodeWindow { start_chunk: burst.len() - 1, tokens: window_tokens, needs_tokenizer: false }))
}

/// Returns the chunks that are not blank, and as many blank ones as are needed to make up `counted_tokens`.
fn select_token_chunks(chunks: &[OutputChunk], counted_tokens: u64, text_tokens: u64) -> Vec<OutputChunk> {
    if !chunks.iter().any(OutputChunk::is_blank) {
        return chunks.to_vec();
    }
    let chunk_count = chunks.len() as u64;
    // The count may be one more than the chunks, as the last token may have come with the finish reason.
    let is_one_token_per_chunk = chunk_count > 1 && (chunk_count..=chunk_count + 1).contains(&counted_tokens);
    if is_one_token_per_chunk && text_tokens < chunk_count {
        return chunks.to_vec();
    }

    // A blank chunk before any text may be a mere keep-alive, so from here on it never counts as the first token.
    let first_text = chunks.iter().position(|chunk| !chunk.is_blank()).unwrap_or(chunks.len());
    let mut blanks_needed = if is_one_token_per_chunk { u64::MAX } else { counted_tokens.saturating_sub(text_tokens) };
    let mut selected = Vec::with_capacity(chunks.len());
    for chunk in chunks[first_text..].iter().rev() {
        if !chunk.is_blank() {
            selected.push(*chunk);
        } else if blanks_needed > 0 {
            selected.push(*chunk);
            blanks_needed -= 1;
        }
    }
    selected.reverse();
    selected
}

/// Returns how many chunks arrived together with the first. Their tokens were generated before any of them was sent.
fn first_burst_length(chunks: &[OutputChunk], span: Duration) -> usize {
    let mean_gap = span / chunks.len().max(1) as u32;
    let max_gap = BURST_GAP.min(mean_gap / 8);
    let mut bursts = chunks.chunk_by(|chunk, next| next.at - chunk.at <= max_gap);
    bursts.next().map_or(0, <[OutputChunk]>::len)
}

/// Returns whether a reply was held back and then released at once: it came after a long wait, and implausibly fast.
fn was_buffered(time_to_first_chunk: Duration, span: Duration, tokens: u64) -> bool {
    // A few tokens may be quick by chance, so they count as buffered only if they are faster than any model.
    let min_plausible_gap = if tokens < 8 { BURST_GAP / 20 } else { BURST_GAP };
    let is_implausibly_fast = span.as_secs_f64() < min_plausible_gap.as_secs_f64() * tokens as f64;
    span < time_to_first_chunk / 20 && is_implausibly_fast
}
