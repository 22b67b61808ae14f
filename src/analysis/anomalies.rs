//! Counts the records of a case that are unusual in some way.

use super::accumulator::ratio;
use crate::{
    record::{Outcome, Phase, Record, RequestedLengths, TokenCountSource},
    request::Failure,
};

/// The start and end tokens that a server may add to a prompt.
const SPECIAL_TOKENS: u64 = 2;
/// What a chat template may add: a default system prompt, and markers around each message.
const TEMPLATE_TOKENS: u64 = 96;
const TEMPLATE_TOKENS_A_MESSAGE: u64 = 12;
/// Prompts that are meant to share nothing may still start with this many of the same tokens.
const CHANCE_TOKENS: u64 = 3;
/// A prompt that lost fewer tokens than this was counted differently, and not truncated.
const FEWEST_TRUNCATED_TOKENS: u64 = 8;
/// A request that is sent less late than this has not waited for its turn.
const SHORTEST_HOLD_NS: u64 = 10_000_000;

/// The output tokens that some requests asked for and got.
#[derive(Clone, Copy, Default)]
pub(super) struct OutputTotals {
    pub requests: u64,
    pub asked: u64,
    pub received: u64,
}

#[derive(Default)]
pub(crate) struct Anomalies {
    pub(super) failed_warmups: u64,
    pub(super) failed_primers: u64,
    /// Requests whose output the tokenizer counted, as the server did not.
    pub(super) counted_here: u64,
    pub(super) without_chunks: u64,
    pub(super) at_limit: u64,
    /// Replies of several chunks that arrived all at once.
    pub(super) buffered: u64,
    pub(super) more_chunks_than_tokens: u64,
    /// Requests that were sent much later than they were due.
    pub(super) held_back: u64,
    /// Requests whose prompt the server counted otherwise than it was sent.
    pub(super) other_input: u64,
    /// The first such request's asked and counted prompt tokens.
    pub(super) first_other_input: Option<(u64, u64)>,
    pub(super) truncated: u64,
    pub(super) first_truncated: Option<(u64, u64)>,
    pub(super) fixed_length: OutputTotals,
    pub(super) natural_length: OutputTotals,
    /// The prompt tokens, those that were cached, and those that sharing and a template explain.
    input_tokens: u64,
    cached_tokens: u64,
    reusable_tokens: u64,
    /// Requests for which a gateway could not reach its server.
    pub(super) bad_gateways: u64,
    /// The latest probe's latency in nanoseconds, or why it failed.
    pub last_probe: Option<Result<u64, Failure>>,
}

/// The most tokens that a server may add to a prompt. `None` if there is no telling.
fn added_tokens(asked: RequestedLengths) -> Option<u64> {
    match asked.messages {
        _ if asked.media || asked.tools => None,
        0 => Some(SPECIAL_TOKENS),
        messages => Some(TEMPLATE_TOKENS + TEMPLATE_TOKENS_A_MESSAGE * u64::from(messages)),
    }
}

impl Anomalies {
    pub fn note(&mut self, record: &Record) {
        match (record.phase, record.outcome) {
            (Phase::Warmup, Outcome::Failed) => self.failed_warmups += 1,
            (Phase::Primer, Outcome::Failed) => self.failed_primers += 1,
            (Phase::Probe, _) => {
                self.last_probe =
                    Some(record.error.clone().map_or(Ok(record.done_ns.saturating_sub(record.due_ns)), Err));
            }
            (Phase::Measured, Outcome::Failed) => {
                self.bad_gateways += u64::from(record.error.as_ref().is_some_and(|error| error.has_status(502)));
            }
            (Phase::Measured, Outcome::Ok) => {
                self.note_output(record);
                self.note_input(record);
                self.note_cache(record);
            }
            _ => {}
        }
    }

    /// The share of the unshared prompt tokens that came from a cache, if it is large.
    pub(super) fn unexplained_cache(&self) -> Option<f64> {
        // Only the totals are compared, as it is chance which of two requests in flight fills the cache for the other.
        let unexplained = self.cached_tokens.saturating_sub(self.reusable_tokens);
        ratio(unexplained as f64, self.input_tokens.saturating_sub(self.reusable_tokens) as f64)
            .filter(|&share| share > 0.1)
    }

    fn note_output(&mut self, record: &Record) {
        let chunks = record.chunks_ns.len() as u64;
        let tokens = record.output_tokens.unwrap_or(0);
        self.counted_here += u64::from(record.output_counted_by == Some(TokenCountSource::Tokenizer));
        self.at_limit += u64::from(record.finish_reason.as_deref() == Some("length"));
        self.without_chunks += u64::from(chunks == 0);
        let has_no_span = record.tpot_ns().unwrap_or(0) == 0;
        self.buffered +=
            u64::from(chunks > 2 && has_no_span && record.hidden_tokens.or(record.unseen_tokens).is_none());
        // A little slack, as a parser may cut one token into two chunks.
        self.more_chunks_than_tokens += u64::from(chunks > tokens.saturating_add(tokens / 10 + 1));

        let totals = if record.asked.fixed_length { &mut self.fixed_length } else { &mut self.natural_length };
        totals.requests += 1;
        totals.asked = totals.asked.saturating_add(record.asked.output_tokens);
        totals.received = totals.received.saturating_add(tokens);

        let sent = record.sent_ns.unwrap_or(record.due_ns);
        let latency = record.last_token_ns().saturating_sub(sent);
        self.held_back += u64::from(sent.saturating_sub(record.due_ns) > SHORTEST_HOLD_NS.max(latency / 20));
    }

    fn note_input(&mut self, record: &Record) {
        let asked = record.asked.input_tokens;
        let counted = record.input_tokens;
        let lost = asked.saturating_sub(counted);
        if lost >= FEWEST_TRUNCATED_TOKENS && lost > asked / 10 {
            self.truncated += 1;
            self.first_truncated.get_or_insert((asked, counted));
        } else if lost > 0 || added_tokens(record.asked).is_some_and(|added| counted - asked > added) {
            self.other_input += 1;
            self.first_other_input.get_or_insert((asked, counted));
        }
    }

    fn note_cache(&mut self, record: &Record) {
        let asked = record.asked;
        let extra = record.input_tokens.saturating_sub(asked.input_tokens);
        let template = extra.min(added_tokens(asked).unwrap_or(extra));
        // A server with another tokenizer counts the shared part as longer too.
        let scale = ratio((record.input_tokens - template) as f64, asked.input_tokens as f64).unwrap_or(1.0).max(1.0);
        let shared = (asked.shared_tokens as f64 * scale * 1.02) as u64;
        let explained = shared.saturating_add(template).saturating_add(CHANCE_TOKENS);
        let cached = record.cached_tokens.unwrap_or(0).min(record.input_tokens);
        self.input_tokens = self.input_tokens.saturating_add(record.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(cached);
        self.reusable_tokens = self.reusable_tokens.saturating_add(explained.min(record.input_tokens));
    }
}
