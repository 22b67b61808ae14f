//! Counts the records of a case that are unusual in some way. The validity checks and warnings read these counts.

use std::ops::RangeInclusive;

use crate::{
    metric::ratio,
    record::{Outcome, Phase, Record, RequestedLengths, TokenCountSource},
    request::{Finish, FinishKind},
};

/// A server may add this many start and end tokens to a text prompt.
const SPECIAL_TOKENS: u64 = 2;
/// A chat template may add this many tokens for a default system prompt.
const TEMPLATE_TOKENS: u64 = 96;
/// A chat template may add this many tokens of markers around each message.
const TEMPLATE_TOKENS_PER_MESSAGE: u64 = 12;
/// A template adds the same to every lone message, give or take this many tokens at the ends of its text.
const MAX_TEMPLATE_SPREAD: u64 = 6;
/// Prompts that are meant to share nothing may still start with this many equal tokens by chance.
const CHANCE_PREFIX_TOKENS: u64 = 3;
/// A shared prefix may be this much longer on the server than its share of the prompt suggests.
const SHARED_PREFIX_MARGIN: f64 = 1.02;
/// Up to this share of the unshared prompt tokens may come from a cache without being reported.
const MAX_UNEXPLAINED_CACHE_SHARE: f64 = 0.1;
/// A prompt that lost fewer tokens than this was counted differently, and not truncated.
const MIN_TRUNCATED_TOKENS: u64 = 8;
/// The same, where the prompt's length is itself an estimate.
const MIN_TRUNCATED_ESTIMATED_TOKENS: u64 = 16;
/// Approximate lengths are meant to be within this many percent of the server's count.
pub(crate) const APPROXIMATE_PERCENT: u64 = 3;
/// A request that was sent less late than this did not wait for a free slot.
const MIN_HOLD_NS: u64 = 10_000_000;

/// The counts of unusual records. Unless a field says otherwise, it counts successful measured requests.
#[derive(Default)]
pub(crate) struct Anomalies {
    /// The warm-up requests that failed.
    pub failed_warmups: u64,
    /// The cache-priming requests that failed.
    pub failed_primers: u64,
    /// The measured requests that failed because a gateway could not reach its server.
    pub bad_gateways: u64,
    /// The requests whose output the local tokenizer counted, because the server gave no count.
    pub counted_locally: u64,
    pub without_chunks: u64,
    /// The replies that came whole, and not as a stream.
    pub unstreamed: u64,
    /// The batches whose tokens the server did not count.
    pub uncounted_batches: u64,
    /// The requests that ended at their token limit.
    pub at_limit: u64,
    /// The replies that were held to JSON or to a tool call.
    pub structured: u64,
    /// Those of them that the token limit cut off.
    pub structured_at_limit: u64,
    /// The replies of several chunks that arrived all at once.
    pub buffered: u64,
    pub more_chunks_than_tokens: u64,
    /// The requests that were sent much later than they were due. A later turn of a session is never held back.
    pub held_back: u64,
    /// The replies to batches that the client held up its load to parse.
    pub held_up_load: u64,
    /// The requests whose prompt the server counted as far shorter than it was.
    pub truncated_prompts: LengthMismatches,
    /// The requests whose prompt the server counted differently in any other way.
    pub miscounted_prompts: LengthMismatches,
    /// The requests whose approximate length was too far from the server's count, less what the server adds.
    pub misestimated_prompts: LengthMismatches,
    /// The replies that have no TPOT because the tokenizer has no vocabulary.
    pub tpot_needs_tokenizer: u64,
    /// The outputs that were to have exactly their limit.
    pub fixed_length: OutputTotals,
    /// The outputs that were allowed to end early.
    pub natural_length: OutputTotals,
    /// The fewest and the most tokens that the server added to a prompt of one message.
    added_to_one_message: Option<RangeInclusive<u64>>,
    input_tokens: u64,
    cached_tokens: u64,
    /// The prompt tokens that may rightly come from a cache, because entries share them or a template adds them.
    reusable_tokens: u64,
}

/// A prompt that the server counted differently than the client.
#[derive(Clone, Copy)]
pub(crate) struct LengthMismatch {
    pub requested: u64,
    pub counted: u64,
}

/// The number of mismatched prompts, and the first of them as an example.
#[derive(Clone, Copy, Default)]
pub(crate) struct LengthMismatches {
    pub count: u64,
    pub first: Option<LengthMismatch>,
}

impl LengthMismatches {
    fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.or(later.first);
    }
}

/// The output tokens that a group of requests asked for and received.
#[derive(Clone, Copy, Default)]
pub(crate) struct OutputTotals {
    pub requests: u64,
    pub requested: u64,
    pub received: u64,
}

impl OutputTotals {
    fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        self.requested = self.requested.saturating_add(other.requested);
        self.received = self.received.saturating_add(other.received);
    }
}

/// Returns the most tokens that a server may add to a prompt. With media or tools, there is no such limit.
fn max_added_tokens(requested: RequestedLengths) -> Option<u64> {
    if let Some(batch) = requested.batch {
        // A reranker may put each document and its query into a chat template.
        return Some(u64::from(batch.inputs) * if batch.has_query { TEMPLATE_TOKENS } else { SPECIAL_TOKENS });
    }
    match requested.messages {
        _ if requested.media || requested.tools => None,
        0 => Some(SPECIAL_TOKENS),
        messages => Some(TEMPLATE_TOKENS + TEMPLATE_TOKENS_PER_MESSAGE * u64::from(messages)),
    }
}

impl Anomalies {
    pub(super) fn add(&mut self, record: &Record) {
        match (record.phase, record.outcome) {
            (Phase::Warmup, Outcome::Failed) => self.failed_warmups += 1,
            (Phase::Primer, Outcome::Failed) => self.failed_primers += 1,
            (Phase::Measured, Outcome::Failed) => {
                self.bad_gateways += u64::from(record.error.as_ref().is_some_and(|error| error.has_status(502)));
            }
            (Phase::Measured, Outcome::Ok) => {
                if record.requested.batch.is_none() {
                    self.check_output(record);
                } else if record.input_counted_by != TokenCountSource::Server {
                    self.uncounted_batches += 1;
                }
                self.held_up_load += u64::from(record.held_up_load);
                self.check_send_delay(record);
                self.check_prompt_length(record);
                self.count_cached_tokens(record);
            }
            _ => {}
        }
    }

    pub(super) fn merge(&mut self, later: &Self) {
        self.failed_warmups += later.failed_warmups;
        self.failed_primers += later.failed_primers;
        self.bad_gateways += later.bad_gateways;
        self.counted_locally += later.counted_locally;
        self.without_chunks += later.without_chunks;
        self.unstreamed += later.unstreamed;
        self.uncounted_batches += later.uncounted_batches;
        self.at_limit += later.at_limit;
        self.structured += later.structured;
        self.structured_at_limit += later.structured_at_limit;
        self.buffered += later.buffered;
        self.more_chunks_than_tokens += later.more_chunks_than_tokens;
        self.held_back += later.held_back;
        self.held_up_load += later.held_up_load;
        self.truncated_prompts.merge(later.truncated_prompts);
        self.miscounted_prompts.merge(later.miscounted_prompts);
        self.misestimated_prompts.merge(later.misestimated_prompts);
        if let Some(added) = &later.added_to_one_message {
            self.note_added_tokens(*added.start());
            self.note_added_tokens(*added.end());
        }
        self.tpot_needs_tokenizer += later.tpot_needs_tokenizer;
        self.fixed_length.merge(later.fixed_length);
        self.natural_length.merge(later.natural_length);
        self.input_tokens = self.input_tokens.saturating_add(later.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(later.cached_tokens);
        self.reusable_tokens = self.reusable_tokens.saturating_add(later.reusable_tokens);
    }

    /// Returns the share of the unshared prompt tokens that came from a cache, if that share is large.
    pub fn unexplained_cache_share(&self) -> Option<f64> {
        // Only the totals are compared, because it is chance which of two requests in flight fills the cache.
        let unexplained_tokens = self.cached_tokens.saturating_sub(self.reusable_tokens);
        let unshared_tokens = self.input_tokens.saturating_sub(self.reusable_tokens);
        ratio(unexplained_tokens as f64, unshared_tokens as f64).filter(|&share| share > MAX_UNEXPLAINED_CACHE_SHARE)
    }

    fn check_output(&mut self, record: &Record) {
        let chunks = record.chunks_ns.len() as u64;
        let tokens = record.output_tokens.unwrap_or(0);
        self.counted_locally += u64::from(record.output_counted_by == Some(TokenCountSource::Tokenizer));
        self.at_limit += u64::from(record.finish_reason.as_deref() == Some("length"));
        if record.requested.structured {
            let finish = record.finish_reason.as_deref().map(Finish::from_common_reason);
            self.structured += 1;
            self.structured_at_limit += u64::from(finish.is_some_and(|finish| finish.kind == FinishKind::AtLimit));
        }
        self.without_chunks += u64::from(chunks == 0);
        self.unstreamed += u64::from(!record.streamed);
        if record.has_uncounted_output() {
            return;
        }

        let needs_tokenizer = record.decode_window.is_some_and(|window| window.needs_tokenizer);
        self.tpot_needs_tokenizer += u64::from(needs_tokenizer);
        let lacks_tpot = record.tpot_ns().unwrap_or(0) == 0;
        let has_unsent_tokens = record.hidden_tokens.is_some() || record.unseen_tokens.is_some();
        self.buffered += u64::from(chunks > 2 && lacks_tpot && !has_unsent_tokens && !needs_tokenizer);

        // A few extra chunks are normal, because a server's parser may cut one token into two chunks.
        let max_chunks = tokens.saturating_add(tokens / 10 + 1);
        self.more_chunks_than_tokens += u64::from(chunks > max_chunks);

        // A reply that is checked may be as short as its answer, and the check says whether it is too short.
        // A structured one ends as soon as it is complete.
        if !record.checks.is_empty() || record.requested.structured {
            return;
        }
        let totals = if record.requested.fixed_length { &mut self.fixed_length } else { &mut self.natural_length };
        totals.merge(OutputTotals { requests: 1, requested: record.requested.output_tokens, received: tokens });
    }

    fn check_send_delay(&mut self, record: &Record) {
        let sent_ns = record.sent_ns.unwrap_or(record.due_ns);
        let send_delay_ns = sent_ns.saturating_sub(record.due_ns);
        let latency_ns = record.last_token_ns().saturating_sub(sent_ns);
        self.held_back += u64::from(record.is_arrival() && send_delay_ns > MIN_HOLD_NS.max(latency_ns / 20));
    }

    fn check_prompt_length(&mut self, record: &Record) {
        if record.requested.approximate {
            return self.check_approximate_length(record);
        }
        let requested = record.requested.input_tokens;
        let counted = record.input_tokens;
        let lost = requested.saturating_sub(counted);
        let added = counted.saturating_sub(requested);
        let mismatch = LengthMismatches { count: 1, first: Some(LengthMismatch { requested, counted }) };
        // A server cuts each input of a batch by itself, so the loss is held against one input.
        let input_count = record.requested.batch.map_or(1, |batch| u64::from(batch.inputs).max(1));
        if lost >= MIN_TRUNCATED_TOKENS && lost > requested / input_count / 10 {
            self.truncated_prompts.merge(mismatch);
        } else if lost > 0 || max_added_tokens(record.requested).is_some_and(|max_added| added > max_added) {
            self.miscounted_prompts.merge(mismatch);
        } else if record.requested.messages == 1
            && max_added_tokens(record.requested).is_some()
            && record.input_counted_by == TokenCountSource::Server
        {
            self.note_added_tokens(added);
        }
    }

    fn note_added_tokens(&mut self, added: u64) {
        let range = self.added_to_one_message.get_or_insert(added..=added);
        *range = added.min(*range.start())..=added.max(*range.end());
    }

    /// Returns the range of what the server added to lone messages, if it is wider than one template explains.
    pub fn uneven_added_tokens(&self) -> Option<&RangeInclusive<u64>> {
        self.added_to_one_message.as_ref().filter(|added| added.end() - added.start() > MAX_TEMPLATE_SPREAD)
    }

    fn check_approximate_length(&mut self, record: &Record) {
        if record.input_counted_by != TokenCountSource::Server {
            return;
        }
        let requested = record.requested.input_tokens;
        let excess = record.input_tokens.saturating_sub(requested);
        let added = match (max_added_tokens(record.requested), record.requested.added_tokens) {
            (None, _) => excess,
            (Some(_), Some(calibrated)) => calibrated,
            (Some(max_added), None) => excess.min(max_added),
        };
        let counted = record.input_tokens.saturating_sub(added);
        let lost = requested.saturating_sub(counted);
        let mismatch = LengthMismatches { count: 1, first: Some(LengthMismatch { requested, counted }) };
        if lost >= MIN_TRUNCATED_ESTIMATED_TOKENS && lost > requested / 10 {
            self.truncated_prompts.merge(mismatch);
        } else if counted.abs_diff(requested) > requested.saturating_mul(APPROXIMATE_PERCENT) / 100 {
            self.misestimated_prompts.merge(mismatch);
        }
    }

    fn count_cached_tokens(&mut self, record: &Record) {
        let requested = record.requested;
        let added = record.input_tokens.saturating_sub(requested.input_tokens);
        let template_tokens = added.min(max_added_tokens(requested).unwrap_or(added));

        // A server whose tokenizer makes the prompt longer makes the shared part longer too.
        let growth = ratio((record.input_tokens - template_tokens) as f64, requested.input_tokens as f64);
        let declared_tokens = requested.shared_tokens.max(record.ideal_cached_tokens.unwrap_or(0));
        let shared_tokens = (declared_tokens as f64 * growth.unwrap_or(1.0).max(1.0) * SHARED_PREFIX_MARGIN) as u64;
        let reusable_tokens = shared_tokens.saturating_add(template_tokens).saturating_add(CHANCE_PREFIX_TOKENS);
        let cached_tokens = record.cached_tokens.unwrap_or(0);

        self.input_tokens = self.input_tokens.saturating_add(record.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(cached_tokens.min(record.input_tokens));
        self.reusable_tokens = self.reusable_tokens.saturating_add(reusable_tokens.min(record.input_tokens));
    }
}
