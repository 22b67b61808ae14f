//! What a reader should know before trusting a case's figures. Each warning names its fix.

use super::{CaseSummary, Doubt, Scope};
use crate::{
    record::{Counter, Outcome, Phase, Record},
    request::FailureKind,
    spec::Pace,
};

/// The start and end tokens that a server may add to a prompt.
const SPECIAL_TOKENS: u64 = 2;
/// What a chat template may add: a default system prompt, and markers around each message.
const TEMPLATE_TOKENS: u64 = 96;
const TEMPLATE_TOKENS_A_MESSAGE: u64 = 12;
/// The share of the offered rate at which requests still count as sent on time.
pub(super) const KEPT_UP: f64 = 0.9;

/// Counts of the records that are odd in some way.
#[derive(Default)]
pub(super) struct Oddities {
    failed_warmups: u64,
    failed_primers: u64,
    counted_here: u64,
    untimed: u64,
    at_limit: u64,
    bunched: u64,
    undercounted: u64,
    other_input: u64,
    /// The first such request's asked and counted prompt tokens.
    first_other_input: Option<(u64, u64)>,
    /// Cached tokens that neither the declared sharing nor a template explains, and all prompt tokens.
    unexplained_cached: u64,
    input_tokens: u64,
}

impl Oddities {
    pub fn note(&mut self, record: &Record) {
        match (record.phase, record.outcome) {
            (Phase::Warmup, Outcome::Failed) => self.failed_warmups += 1,
            (Phase::Primer, Outcome::Failed) => self.failed_primers += 1,
            (Phase::Measured, Outcome::Ok) => self.note_success(record),
            _ => {}
        }
    }

    /// The share of the prompts that was cached beyond the declared sharing, if it is large.
    pub fn unexplained_cache(&self) -> Option<f64> {
        Some(self.unexplained_cached as f64 / self.input_tokens.max(1) as f64).filter(|&share| share > 0.2)
    }

    fn note_success(&mut self, record: &Record) {
        let (asked, counted) = (record.asked, record.input_tokens);
        self.counted_here += u64::from(record.output_counted_by == Some(Counter::Tokenizer));
        self.at_limit += u64::from(record.finish_reason.as_deref() == Some("length"));
        self.untimed += u64::from(record.chunks_ns.is_empty());
        self.bunched += u64::from(matches!(record.chunks_ns[..], [first, _, .., last] if first == last));
        // A little slack, as a parser may cut one token into two chunks.
        self.undercounted += u64::from(
            record.output_tokens.is_some_and(|tokens| record.chunks_ns.len() as u64 > tokens + tokens / 10 + 1),
        );
        let added = if asked.messages == 0 {
            SPECIAL_TOKENS
        } else {
            TEMPLATE_TOKENS + TEMPLATE_TOKENS_A_MESSAGE * u64::from(asked.messages)
        };
        if counted < asked.input_tokens || (counted > asked.input_tokens + added && !asked.media) {
            self.other_input += 1;
            self.first_other_input.get_or_insert((asked.input_tokens, counted));
        }
        let explained = asked.shared_tokens + counted.saturating_sub(asked.input_tokens).min(added);
        self.unexplained_cached += record.cached_tokens.unwrap_or(0).saturating_sub(explained);
        self.input_tokens += counted;
    }
}

/// The ways in which something other than the target shaped the figures.
pub(super) fn doubts(odd: &Oddities, case: &CaseSummary) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    let mut add = |scope, reason| doubts.push(Doubt { scope, reason });
    if let Some(client) = case.client {
        // One percent of the time is what it takes to move a p99, and one long stall hits every stream in flight.
        if client.stalled_ms > (10.0 * client.seconds).max(100.0) || client.max_lag_ms > 250.0 {
            add(
                Scope::Latencies,
                format!(
                    "the client lagged for {:.0} ms in all, and up to {:.0} ms at a time; give it cores of its own, or lower the load",
                    client.stalled_ms, client.max_lag_ms
                ),
            );
        }
        if let Some(share) = client.cpu_share.filter(|&share| share > 0.9 && client.seconds >= 1.0) {
            add(
                Scope::Latencies,
                format!(
                    "the client was short of CPU, using {:.0}% of its cores; give it more, or lower the load",
                    100.0 * share
                ),
            );
        }
    }
    if let Some(group) = case.errors.iter().find(|group| group.kind == FailureKind::Client) {
        add(Scope::Latencies, format!("the client could not open {} connections: {}", group.count, group.message));
    }
    if 2 * odd.bunched > case.pooled.requests.ok {
        let reason = format!(
            "{} of {} replies arrived all at once, so their TPOT and ITL are zero and their TTFT is their latency; turn off any proxy's buffering",
            odd.bunched, case.pooled.requests.ok
        );
        add(Scope::Gaps, reason);
    }
    if odd.failed_primers > 0 {
        add(Scope::All, "the request that was to prime the cache failed; records.jsonl has its error".into());
    }
    doubts
}

/// The offered and the sent rate, if requests waited to be sent and fell behind.
pub(super) fn backlog(case: &CaseSummary) -> Option<(f64, f64)> {
    let metrics = &case.pooled.metrics;
    let (offered, sent) = metrics.offered_requests_per_s.zip(metrics.sent_requests_per_s)?;
    (metrics.send_delay_ms?.max > 100.0 && sent < KEPT_UP * offered).then_some((offered, sent))
}

pub(super) fn about(odd: &Oddities, case: &CaseSummary) -> Vec<String> {
    let (mut warnings, ok, metrics) = (Vec::new(), case.pooled.requests.ok, &case.pooled.metrics);
    let mut warn = |when: bool, text: String| warnings.extend(when.then_some(text));
    if let (Pace::Closed { concurrency }, Some(peak)) = (case.load.pace, metrics.peak_concurrency) {
        let is_short = case.pooled.requests.attempted < u64::from(concurrency) * u64::from(case.load.repeats);
        warn(
            is_short && peak < concurrency,
            format!("only {peak} of {concurrency} streams had a request; raise `load.requests`"),
        );
    }
    if let Some((offered, sent)) = backlog(case) {
        warn(
            true,
            format!(
                "requests fell due at {offered:.1} a second but went out at {sent:.1}; read the `_from_due_` metrics, and raise `load.max_concurrency` or lower the rate"
            ),
        );
    }
    warn(
        odd.failed_warmups > 0,
        format!("{} warm-up requests failed; records.jsonl has their errors", odd.failed_warmups),
    );
    warn(
        odd.counted_here > 0,
        format!(
            "the server gave no output token count for {} of {ok} requests, so the tokenizer counted their text; make sure that `tokenizer` is the model's",
            odd.counted_here
        ),
    );
    warn(
        odd.untimed > 0,
        format!(
            "{} of {ok} requests had tokens but no text, so they have no timings; try `request.ignore_eos: false`",
            odd.untimed
        ),
    );
    warn(
        odd.undercounted > 0,
        format!(
            "{} of {ok} requests had more chunks than tokens, so TPOT and token rates are suspect; check the server's usage figures",
            odd.undercounted
        ),
    );
    warn(metrics.latency_ms.is_some() && metrics.ttft_ms.is_none() && case.load.stream, "the server did not stream, so there is no TTFT; turn off any proxy's buffering, or set `request.stream: false`".into());
    warn(
        case.load.grammar && odd.at_limit > 0,
        format!(
            "{} of {ok} outputs reached their limit before their grammar was complete; raise `output_tokens`",
            odd.at_limit
        ),
    );
    if let Some(ratio) = metrics.output_length_ratio {
        warn(
            ratio < 0.99 && !case.load.grammar,
            format!(
                "outputs were shorter than asked, with {:.0}% of the tokens; for fixed lengths, set `request.ignore_eos`, drop `request.stop`, and use a server that honours both",
                (ratio * 100.0).floor()
            ),
        );
        warn(
            ratio > 1.05,
            format!(
                "outputs were longer than asked, with {:.0}% of the tokens; check `target.server`, which decides the limit's field",
                ratio * 100.0
            ),
        );
    }
    if let Some((asked, counted)) = odd.first_other_input {
        warn(
            true,
            format!(
                "the server counted other input lengths for {} of {ok} requests, such as {counted} tokens for {asked}; set `tokenizer` to the model's, and check that the server does not truncate",
                odd.other_input
            ),
        );
    }
    if let Some(unexplained) = odd.unexplained_cache() {
        warn(
            true,
            format!(
                "cached tokens exceed the declared sharing by {:.0}% of the prompts, so TTFT looks better than it is; use `cache: cold`, another `seed`, or restart the server",
                unexplained * 100.0
            ),
        );
    }
    warnings
}
