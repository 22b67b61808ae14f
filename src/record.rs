//! The record of one request, as `records.jsonl` stores it. Every figure in a summary is computed from records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    case_key::{CaseKey, Point},
    request::{BatchShape, CheckResults, EngineRequestStats, Failure},
};

/// One line of `records.jsonl`. Times are nanoseconds since the run started, on a monotonic clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab request record")]
pub(crate) struct Record {
    /// The case, such as `c16` or `r2.5`.
    pub case: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point of the sweep, from whose start its times count. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// The repeat, from 0.
    pub repeat: u32,
    /// The load machine, from 0.
    pub shard: u32,
    /// The entry's line in `population.jsonl`, or in its point's `population_file`, from 0.
    pub entry: u64,
    /// Whether the request counts.
    pub phase: Phase,
    /// The address of the replica that it went to. Left out unless the target has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The model that it asked for. Left out unless the target has a mix, or entries name their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Its traffic class. Left out unless the source has classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The name of its session. Left out unless it is a turn of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Its place among the turns of its session, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    /// The number of turns in its session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_turns: Option<u32>,
    /// The pause before a turn, which ended at `due_ns`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub think_ns: Option<u64>,
    /// How long its client was to wait for the reply. Left out unless `request.cancel` chose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandon_after_ns: Option<u64>,
    /// When the load model wanted the request sent.
    pub due_ns: u64,
    /// When it was written. Null if it never was.
    pub sent_ns: Option<u64>,
    /// When each output chunk arrived.
    pub chunks_ns: Vec<u64>,
    /// When the first text that is not reasoning arrived. Left out if there was none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_ns: Option<u64>,
    /// When the output ended, if its last tokens came in no chunk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_end_ns: Option<u64>,
    /// The tokens that TPOT is taken over. Left out if the request failed, and by release 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decode_window: Option<DecodeWindow>,
    /// When the reply ended, or failed.
    pub done_ns: u64,
    /// The requests in flight when this one started, itself included.
    pub in_flight: u32,
    /// The server closed an idle connection without reading this request, which then went out on a new one.
    pub reconnected: bool,
    /// The client had too many large replies waiting, and held up its load to parse this one. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_up_load: bool,
    /// False if the reply came whole, so that its one chunk is no first token.
    pub streamed: bool,
    /// The lengths that the entry asked for.
    #[serde(rename = "asked")]
    pub requested: RequestedLengths,
    /// The prompt's tokens.
    pub input_tokens: u64,
    /// Who counted `input_tokens`.
    pub input_counted_by: TokenCountSource,
    /// The output's tokens, never the requested length. Null for a failed request that the target did not count,
    /// and if nobody counted them.
    pub output_tokens: Option<u64>,
    /// Who counted `output_tokens`.
    pub output_counted_by: Option<TokenCountSource>,
    /// The part of `output_tokens` that was reasoning which the server never sent. Null if it showed no sign of any.
    pub hidden_tokens: Option<u64>,
    /// The part of `output_tokens` that neither text, chunks nor reasoning explain, if that is too much to believe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen_tokens: Option<u64>,
    /// The prompt tokens that the target took from its cache. Null if it did not say.
    pub cached_tokens: Option<u64>,
    /// The tokens of `asked.input_tokens` that an unbounded prefix cache would have held. Left out if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ideal_cached_tokens: Option<u64>,
    /// Where its time went in the embedded engine. Left out for other targets, and if it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<EngineRequestStats>,
    /// The SHA-256 of the output's text. Empty for embeddings and rerank.
    pub output_sha256: String,
    /// The target's finish reason, in its own word.
    pub finish_reason: Option<String>,
    /// How it did in the spec's `checks`. Left out unless it was measured and a check applies to it.
    #[serde(default, skip_serializing_if = "CheckResults::is_empty")]
    pub checks: CheckResults,
    /// Whether the request succeeded.
    pub outcome: Outcome,
    /// Why it failed.
    pub error: Option<Failure>,
}

/// The tokens that were generated between one chunk and the end of the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DecodeWindow {
    /// The index of that chunk in `chunks_ns`. Its own tokens are not counted.
    pub start_chunk: usize,
    /// Their number. Zero if the reply gives no TPOT.
    pub tokens: u64,
    /// Whether it gives none because only a tokenizer could tell which tokens came in which chunk. Left out if not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_tokenizer: bool,
}

impl Record {
    pub fn case_key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.case, self.variant.as_deref())
    }

    /// Returns whether the request enters the figures: it was measured, was attempted, and was not cancelled.
    pub fn is_counted(&self) -> bool {
        self.phase == Phase::Measured && matches!(self.outcome, Outcome::Ok | Outcome::Failed | Outcome::Abandoned)
    }

    /// Returns whether the load's schedule decided when the request was due. A later turn waits for replies instead.
    pub fn is_arrival(&self) -> bool {
        self.turn.is_none_or(|turn| turn == 1)
    }

    /// Returns `ideal_cached_tokens` as a part of the server's own count of the prompt.
    ///
    /// A client cannot see which tokens of a chat template lie within the reusable prefix. So they count as reusable
    /// just as far as the server did reuse them, and a server that reuses all it can has exactly this many.
    pub fn ideal_cached_input_tokens(&self) -> Option<u64> {
        let ideal = self.ideal_cached_tokens?;
        let requested = self.requested.input_tokens;
        if self.input_tokens < requested {
            return Some((ideal.min(requested) as f64 * self.input_tokens as f64 / requested as f64).round() as u64);
        }
        let with_template = ideal.saturating_add(self.input_tokens - requested);
        Some(self.cached_tokens.unwrap_or(0).clamp(ideal, with_template).min(self.input_tokens))
    }

    /// Returns when the first token arrived. A reply that was not streamed has no first token.
    pub fn first_token_ns(&self) -> Option<u64> {
        if self.streamed { self.chunks_ns.first().copied() } else { None }
    }

    /// Returns when the last token of a successful request arrived.
    pub fn last_token_ns(&self) -> u64 {
        self.output_end_ns.or(self.chunks_ns.last().copied()).unwrap_or(self.done_ns)
    }

    /// Returns the times at which output arrived. Output without any chunk arrived when the reply ended.
    pub fn output_times_ns(&self) -> &[u64] {
        if self.chunks_ns.is_empty() { std::slice::from_ref(&self.done_ns) } else { &self.chunks_ns }
    }

    /// Returns whether the request has output of which there is no count.
    pub fn has_uncounted_output(&self) -> bool {
        self.output_counted_by == Some(TokenCountSource::Nobody)
    }

    /// Returns the number of output tokens that were not hidden reasoning.
    pub fn visible_tokens(&self) -> u64 {
        self.output_tokens.unwrap_or(0).saturating_sub(self.hidden_tokens.unwrap_or(0))
    }

    /// Returns the tokens over which TPOT is measured, if there are any.
    pub fn tpot_window(&self) -> Option<DecodeWindow> {
        let window = match self.decode_window {
            Some(window) => window,
            // A record of release 0.1.0 has no window. Its first chunk is taken to hold one token.
            None if self.streamed && self.chunks_ns.len() > 1 => {
                DecodeWindow { start_chunk: 0, tokens: self.visible_tokens().saturating_sub(1), needs_tokenizer: false }
            }
            None => return None,
        };
        (window.tokens > 0).then_some(window)
    }

    /// Returns the time per output token of a successful request, rounded to the nearest nanosecond.
    pub fn tpot_ns(&self) -> Option<u64> {
        let DecodeWindow { start_chunk, tokens, .. } = self.tpot_window()?;
        let start_ns = *self.chunks_ns.get(start_chunk)?;
        let decode_ns = self.last_token_ns().saturating_sub(start_ns);
        Some(decode_ns.saturating_add(tokens / 2) / tokens)
    }
}

/// The lengths that an entry asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Asked")]
pub(crate) struct RequestedLengths {
    /// The prompt's tokens, without those that a server adds.
    pub input_tokens: u64,
    /// The limit on the output.
    pub output_tokens: u64,
    /// How much of the prompt it shares with other entries, and so may rightly come from a cache.
    pub shared_tokens: u64,
    /// The number of messages, around which a server puts its template. Zero for text.
    pub messages: u32,
    /// Whether images or other media went with them.
    pub media: bool,
    /// Whether tools or a response format went with them, which a server may write into the prompt.
    #[serde(default)]
    pub tools: bool,
    /// Whether the output was to have exactly its limit, and not to end where the model ends it.
    #[serde(default)]
    pub fixed_length: bool,
    /// Whether the output was held to JSON or to a tool call, which ends it when it is complete. Left out if not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub structured: bool,
    /// The size of an embeddings or rerank request, which has no output tokens. Left out for other APIs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchShape>,
    /// The length that the vectors were to have. Left out unless the request set `dimensions`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u64>,
    /// Whether `input_tokens` and `shared_tokens` are estimates. Left out if they are exact.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
    /// The tokens that the server added to such a prompt when the lengths were calibrated. Left out if not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_tokens: Option<u64>,
}

/// The part of a case that a request belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// Sent first, and never counted.
    Warmup,
    /// The shared prefix that `cache: primed` sends. It is never counted.
    Primer,
    /// Sent after a search's step with failed or abandoned requests, to see that the server has recovered. It is never
    /// counted.
    Probe,
    /// Counted.
    Measured,
}

/// The source of a token count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Counter")]
pub(crate) enum TokenCountSource {
    /// The server, or the embedded engine.
    Server,
    /// The spec's tokenizer, as the server gave no count.
    Tokenizer,
    /// The server gave no count, and the tokenizer could not count. An input has its estimate, and an output has null.
    Nobody,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// No error, a finish reason, and some output.
    Ok,
    /// An error, or no evidence of success.
    Failed,
    /// Its client left before the reply had ended, as `request.cancel` asks. It is never a failure.
    Abandoned,
    /// A turn that was never sent, because an earlier turn of its session did not succeed.
    Skipped,
    /// The next turn of a session that was still live when the `duration` had passed. It was never sent, and only marks
    /// the time until which its session lived.
    CutOff,
    /// Still in flight when the run was interrupted. It is counted nowhere.
    Cancelled,
}
