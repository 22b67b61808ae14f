//! Turns a request that has ended into its record, and decides whether it succeeded.
//!
//! This hashes and tokenizes text and parses vectors, so it runs on the recorder's thread and not on the measuring path.

use tokio::time::Instant;

use super::{
    request_state::{RequestState, UnsentTurn, ended_by_server},
    token_times::{ReplyFacts, TokenTimes, token_times},
    turn_info::{HistoryLength, TurnCounts},
};
use crate::{
    case_key::CaseKey,
    digest,
    error::Result,
    record::{Outcome, Record, TokenCountSource},
    request::{BatchReply, BatchShape, CheckResults, Failure, FailureKind, FinishKind},
    secrets,
    text::Tokenizer,
};

/// A usual chat template adds at most this many tokens to a prompt.
const MAX_TEMPLATE_TOKENS: u64 = 64;

/// What all the records of one phase have in common.
#[derive(Clone, Copy)]
pub(crate) struct RecordContext<'a> {
    pub case: CaseKey<'a>,
    pub shard: u32,
    /// The moment from which a record's times are counted.
    pub origin: Instant,
    /// The tokenizer counts what the server does not.
    pub tokenizer: &'a Tokenizer,
}

enum Conclusion {
    /// There is no count if the server gave none, and the tokenizer has no vocabulary.
    Succeeded {
        output_tokens: Option<u64>,
    },
    /// The reply has a result for each input of its batch.
    BatchSucceeded,
    Failed(Failure),
    Abandoned,
    Unsent(UnsentTurn),
    Cancelled,
}

impl RequestState {
    pub fn into_record(mut self, context: RecordContext) -> Result<Record> {
        let held_up_load = matches!(self.batch_reply, Some(BatchReply::Parsed(_)));
        let new_tokens = self.entry.lengths.input_tokens;
        let history = self.add_history_length(context.tokenizer)?;
        let conclusion = self.conclude(context.tokenizer)?;
        let outcome = match conclusion {
            Conclusion::Succeeded { .. } | Conclusion::BatchSucceeded => Outcome::Ok,
            Conclusion::Failed(_) => Outcome::Failed,
            Conclusion::Abandoned => Outcome::Abandoned,
            Conclusion::Unsent(UnsentTurn::Skipped) => Outcome::Skipped,
            Conclusion::Unsent(UnsentTurn::CutOff) => Outcome::CutOff,
            Conclusion::Cancelled => Outcome::Cancelled,
        };
        let is_uncounted = matches!(conclusion, Conclusion::Succeeded { output_tokens: None });
        let mut output_tokens = self.usage.output;
        let times = if let Conclusion::Succeeded { output_tokens: Some(tokens) } = conclusion {
            output_tokens = Some(tokens);
            self.time_tokens(tokens, context.tokenizer)?
        } else {
            TokenTimes { chunks: self.output.token_chunk_times(), ..TokenTimes::default() }
        };
        // A server may echo a credential in its words.
        let finish_reason = self.finish.as_ref().map(|finish| secrets::redact(&finish.reason));
        let error = match conclusion {
            Conclusion::Failed(failure) => Some(Failure::new(failure.kind, secrets::redact(&failure.message))),
            _ => None,
        };

        let since_origin = |at: Instant| at.duration_since(context.origin).as_nanos() as u64;
        let input_tokens = self.input_tokens();
        let input_counted_by = match count_source(self.usage.input) {
            TokenCountSource::Tokenizer if self.entry.lengths.approximate => TokenCountSource::Nobody,
            source => source,
        };
        let output_counted_by = match output_tokens {
            Some(_) => Some(count_source(self.usage.output)),
            None => is_uncounted.then_some(TokenCountSource::Nobody),
        };
        let turn = self.turn.as_deref();
        if let Some(turn) = turn {
            turn.counts.get_or_init(|| TurnCounts {
                counted_prompt: input_tokens,
                expected_prompt: self.entry.lengths.input_tokens,
                prompt_texts: new_tokens + history.map_or(0, |history| history.texts),
                output: output_tokens.map(|tokens| tokens.saturating_sub(self.usage.reasoning.unwrap_or(0))),
                output_bytes: self.output.text.len(),
            });
        }
        Ok(Record {
            point: None,
            case: context.case.name.into(),
            variant: context.case.variant.map(String::from),
            repeat: self.phase.repeat,
            shard: context.shard,
            entry: self.entry.line as u64,
            phase: self.phase.phase,
            url: self.destination.url.as_deref().map(String::from),
            model: self.destination.model.as_deref().map(String::from),
            class: self.entry.class.as_deref().map(String::from),
            session: turn.map(|turn| turn.session_name.to_string()),
            turn: turn.map(|turn| turn.index as u32 + 1),
            session_turns: turn.map(|turn| turn.turn_count as u32),
            think_ns: turn.map(|turn| turn.think_time.as_nanos() as u64),
            abandon_after_ns: self.entry.abandon_after.map(|wait| wait.as_nanos() as u64),
            due_ns: since_origin(self.due_at),
            sent_ns: self.sent_at.map(since_origin),
            chunks_ns: times.chunks.into_iter().map(since_origin).collect(),
            answer_ns: self.output.answer_time().filter(|_| self.is_streamed).map(since_origin),
            output_end_ns: times.output_end.map(since_origin),
            decode_window: (outcome == Outcome::Ok).then_some(times.decode_window),
            done_ns: since_origin(self.last_event_at),
            in_flight: self.in_flight,
            reconnected: self.was_reconnected,
            held_up_load,
            streamed: self.is_streamed,
            requested: self.entry.lengths,
            input_tokens,
            input_counted_by,
            output_tokens,
            output_counted_by,
            hidden_tokens: times.hidden_tokens,
            unseen_tokens: times.unseen_tokens,
            cached_tokens: self.usage.cached.map(|cached| cached.min(input_tokens)),
            ideal_cached_tokens: history.map(|history| history.cacheable.min(input_tokens)),
            engine: self.engine_stats,
            output_sha256: self.output_digest(),
            finish_reason,
            checks: CheckResults::default(),
            outcome,
            error,
        })
    }

    /// Adds the history that a turn resent to the lengths that it asked for, and returns that history's length.
    fn add_history_length(&mut self, tokenizer: &Tokenizer) -> Result<Option<HistoryLength>> {
        let Some(history) = self.turn.as_ref().and_then(|turn| turn.history.as_ref()) else { return Ok(None) };
        let lengths = &mut self.entry.lengths;
        let length = history.length(lengths.input_tokens, self.usage.input, tokenizer)?;
        lengths.input_tokens += length.expected;
        lengths.shared_tokens = length.expected;
        Ok(Some(length))
    }

    /// A request succeeds only on evidence: it has no failure, a finish reason that means success, and some output.
    fn conclude(&mut self, tokenizer: &Tokenizer) -> Result<Conclusion> {
        if let Some(cause) = self.unsent {
            return Ok(Conclusion::Unsent(cause));
        }
        if self.was_cancelled {
            return Ok(Conclusion::Cancelled);
        }
        if let Some(failure) = &self.failure {
            return Ok(Conclusion::Failed(failure.clone()));
        }
        if self.was_abandoned {
            return Ok(Conclusion::Abandoned);
        }
        if let Some(shape) = self.entry.lengths.batch {
            return Ok(self.check_batch_reply(shape).map_or_else(Conclusion::Failed, |()| Conclusion::BatchSucceeded));
        }
        let chunks = self.output.token_chunk_count;
        let Some(finish) = &self.finish else {
            let message = format!("the reply ended without a finish reason, after {chunks} output chunks");
            return Ok(Conclusion::Failed(Failure::new(FailureKind::Incomplete, message)));
        };
        let output_tokens = match self.usage.output {
            Some(count) => Some(count),
            None if chunks > 0 && !tokenizer.has_vocabulary() => None,
            None if chunks > 0 => Some(tokenizer.count_tokens(&self.output.text)? as u64),
            None => {
                return Ok(Conclusion::Failed(Failure::new(FailureKind::Empty, "the reply finished with no output")));
            }
        };
        let proven_tokens = output_tokens.unwrap_or(chunks as u64);
        if finish.kind == FinishKind::Unknown && proven_tokens < self.entry.lengths.output_tokens {
            return Ok(Conclusion::Failed(ended_by_server(finish)));
        }
        Ok(Conclusion::Succeeded { output_tokens })
    }

    /// Parses the reply to a batch, and takes its token counts.
    fn check_batch_reply(&mut self, shape: BatchShape) -> Result<(), Failure> {
        let Some(reply) = self.batch_reply.take() else {
            return Err(Failure::new(FailureKind::Empty, "the reply ended without any results"));
        };
        let results = reply.parse()?;
        self.update_usage(results.usage);
        if results.count != shape.inputs as usize {
            let message = format!("the reply has {} results for {} inputs", results.count, shape.inputs);
            return Err(Failure::new(FailureKind::Protocol, message));
        }
        if let Some((received, requested)) = results.dimensions.zip(self.entry.lengths.dimensions)
            && received != requested
        {
            let message = format!("the vectors have {received} numbers, and `dimensions` asked for {requested}");
            return Err(Failure::new(FailureKind::Protocol, message));
        }
        Ok(())
    }

    /// A batch has no text. The digest of none would make all such replies equal in `output_match`.
    fn output_digest(&self) -> String {
        match self.entry.lengths.batch {
            Some(_) => String::new(),
            None => digest::of_bytes(self.output.text.as_bytes()),
        }
    }

    /// If reasoning was withheld and not counted apart, the tokens of the chunks are unknown, and so is their TPOT.
    fn time_tokens(&self, output_tokens: u64, tokenizer: &Tokenizer) -> Result<TokenTimes> {
        if !self.is_reasoning_withheld || self.usage.reasoning.is_some() {
            return token_times(&self.output, self.reply_facts(output_tokens), tokenizer);
        }
        let visible_tokens = self.output.count_tokens(&self.output.chunks, tokenizer)?;
        let hidden_tokens = Some(output_tokens.saturating_sub(visible_tokens));
        Ok(TokenTimes { chunks: self.output.token_chunk_times(), hidden_tokens, ..TokenTimes::default() })
    }

    fn reply_facts(&self, output_tokens: u64) -> ReplyFacts {
        ReplyFacts {
            sent_at: self.sent_at.unwrap_or(self.started_at),
            finished_at: self.finished_at.unwrap_or(self.last_event_at),
            tokens: output_tokens,
            reasoning_tokens: self.usage.reasoning.unwrap_or(0),
            ended_naturally: self.finish.as_ref().is_some_and(|finish| finish.kind == FinishKind::Natural),
            has_tools: self.entry.lengths.tools,
        }
    }

    /// Returns the length of the prompt, by the server's count if there is one.
    fn input_tokens(&self) -> u64 {
        let sent = self.entry.lengths.input_tokens;
        let counted = self.usage.input.unwrap_or(sent);
        let cached = self.usage.cached.unwrap_or(0);
        // Some gateways leave the cached tokens out. Their count is over 10% short, and the cached tokens make it up.
        let is_made_up = 10 * counted < 9 * sent && counted + cached >= sent;
        // A server that cuts a prompt short has such counts too, but never more cached tokens than it counted.
        let is_certain = cached > counted;
        // A history that lost its replies often lacks just as many tokens as were cached.
        let has_history = self.turn.as_ref().is_some_and(|turn| turn.history.is_some());
        let is_likely = !has_history && counted + cached <= sent + MAX_TEMPLATE_TOKENS;
        if is_made_up && (is_certain || is_likely) { counted + cached } else { counted }
    }
}

fn count_source(server_count: Option<u64>) -> TokenCountSource {
    if server_count.is_some() { TokenCountSource::Server } else { TokenCountSource::Tokenizer }
}
