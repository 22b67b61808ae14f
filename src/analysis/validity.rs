//! Finds the ways in which a case did not measure what it names. Each gives a doubt, which keeps gates from passing.

use super::{CaseSummary, IssueScope, MetricsAccumulator, ValidityIssue, anomalies::Anomalies};
use crate::{request::FailureKind, spec::Pace};

/// Outputs of a fixed length have done their work with this share of their tokens.
const ENOUGH_OUTPUT: f64 = 0.9;
/// Outputs that may end early have done no work if they have under one of these shares of their limit, and under the
/// tokens that go with it.
const LEAST_NATURAL_OUTPUT: [(f64, u64); 2] = [(0.1, 8), (0.02, 16)];
/// The shortest delay of the client that counts as a stall.
const STALL_MS: f64 = 25.0;

pub(super) fn doubts(anomalies: &Anomalies, tally: &MetricsAccumulator, case: &CaseSummary) -> Vec<ValidityIssue> {
    let found = [
        (IssueScope::Latencies, client_lag(case)),
        (IssueScope::Latencies, client_cpu(case)),
        (IssueScope::Load, client_connections(case)),
        (IssueScope::Load, unreached_concurrency(case)),
        (IssueScope::Load, held_back(anomalies, case)),
        (IssueScope::Gaps, buffered(anomalies, case)),
        (IssueScope::Work, short_outputs(anomalies, case)),
        (IssueScope::Work, truncated_prompts(anomalies, case)),
        (IssueScope::TokenCounts, unseen_tokens(tally)),
        (IssueScope::Slo, undecided_slo(tally, case)),
        (IssueScope::Cache, warm_cache(anomalies)),
        (IssueScope::All, failed_primer(anomalies)),
    ];
    found.into_iter().filter_map(|(scope, reason)| Some(ValidityIssue { scope, reason: reason? })).collect()
}

fn client_lag(case: &CaseSummary) -> Option<String> {
    let client = case.client?;
    // One percent of the time is what it takes to move a p99, and one long stall hits every stream in flight.
    (client.stalled_ms > (10.0 * client.seconds).max(100.0) || client.max_lag_ms > 250.0).then(|| {
        format!(
            "the client lagged for {:.0} ms in all, and up to {:.0} ms at a time; give it cores of its own, or lower the load",
            client.stalled_ms, client.max_lag_ms
        )
    })
}

fn client_cpu(case: &CaseSummary) -> Option<String> {
    let client = case.client?;
    let percent = 100.0 * client.cpu_share.filter(|&share| share > 0.9 && client.seconds >= 1.0)?;
    Some(format!("the client was short of CPU, using {percent:.0}% of its cores; give it more, or lower the load"))
}

fn client_connections(case: &CaseSummary) -> Option<String> {
    let group = case.errors.iter().find(|group| group.kind == FailureKind::Client)?;
    Some(format!("the client could not open {} connections: {}", group.count, group.message))
}

fn unreached_concurrency(case: &CaseSummary) -> Option<String> {
    let Pace::Closed { concurrency } = case.load.pace else { return None };
    let peak = case.pooled.metrics.peak_concurrency?;
    let has_too_few = case.pooled.requests.attempted < u64::from(concurrency) * u64::from(case.load.repeats);
    (has_too_few && peak < concurrency)
        .then(|| format!("only {peak} of {concurrency} streams had a request; raise `load.requests`"))
}

fn held_back(anomalies: &Anomalies, case: &CaseSummary) -> Option<String> {
    let limit = case.load.pace.most_in_flight().filter(|_| case.load.pace.is_open())?;
    let ok = case.pooled.requests.ok;
    (case.pooled.metrics.peak_concurrency? >= limit && 100 * anomalies.held_back > ok).then(|| {
        format!(
            "`load.max_concurrency` held back {} of {ok} requests, so the server did not get the load that was asked for; raise it, or lower the rate",
            anomalies.held_back
        )
    })
}

fn buffered(anomalies: &Anomalies, case: &CaseSummary) -> Option<String> {
    let ok = case.pooled.requests.ok;
    (2 * anomalies.buffered > ok).then(|| {
        format!(
            "{} of {ok} replies arrived all at once, so they have no TPOT, their ITL is zero and their TTFT is their latency; turn off any proxy's buffering",
            anomalies.buffered
        )
    })
}

fn short_outputs(anomalies: &Anomalies, case: &CaseSummary) -> Option<String> {
    let fixed = anomalies.fixed_length;
    let natural = anomalies.natural_length;
    let percent = |received: u64, asked: u64| (100.0 * received as f64 / asked as f64).floor();
    if (fixed.received as f64) < ENOUGH_OUTPUT * fixed.asked as f64 {
        return Some(format!(
            "outputs were shorter than asked, with {}% of the tokens; use a server that honours `ignore_eos`, or set `request.ignore_eos: false` to measure outputs that end by themselves",
            percent(fixed.received, fixed.asked)
        ));
    }
    let is_tiny = LEAST_NATURAL_OUTPUT.into_iter().any(|(share, tokens)| {
        natural.received < tokens * natural.requests && (natural.received as f64) < share * natural.asked as f64
    });
    (is_tiny && !case.load.grammar).then(|| {
        format!(
            "outputs were far shorter than asked, with {}% of the tokens; check the prompts and `request.stop`, or lower `output_tokens` to what you expect",
            percent(natural.received, natural.asked)
        )
    })
}

fn truncated_prompts(anomalies: &Anomalies, case: &CaseSummary) -> Option<String> {
    let (asked, counted) = anomalies.first_truncated?;
    Some(format!(
        "the server counted far shorter prompts for {} of {} requests, such as {counted} tokens for {asked}; check that it does not truncate, and set `tokenizer` to the model's",
        anomalies.truncated, case.pooled.requests.ok
    ))
    .filter(|_| 100 * anomalies.truncated >= case.pooled.requests.ok)
}

fn unseen_tokens(tally: &MetricsAccumulator) -> Option<String> {
    tally.has_unseen_tokens().then(|| {
        "the server counted far more output tokens than it sent, so there is no TPOT or token rate for them; check its usage figures and `tokenizer`, or try `request.ignore_eos: false`".into()
    })
}

fn undecided_slo(tally: &MetricsAccumulator, case: &CaseSummary) -> Option<String> {
    let slo = tally.slo.as_ref()?;
    let attempted = case.pooled.requests.attempted;
    slo.good(attempted).is_none().then(|| {
        format!(
            "{} of {attempted} replies did not come token by token, so they cannot be held to the `slo`; turn off any proxy's buffering, or limit `latency_ms` instead",
            slo.undecided
        )
    })
}

fn warm_cache(anomalies: &Anomalies) -> Option<String> {
    let percent = 100.0 * anomalies.unexplained_cache()?;
    Some(format!(
        "cached tokens exceed the declared sharing by {percent:.0}% of the prompts, so TTFT looks better than it is; restart the server, or use `cache: fresh` with another `seed`"
    ))
}

fn failed_primer(anomalies: &Anomalies) -> Option<String> {
    (anomalies.failed_primers > 0)
        .then(|| "the request that was to prime the cache failed; records.jsonl has its error".into())
}

/// The most that a lagging client can have added to the times of a case.
#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    /// How many requests it can have delayed.
    pub requests: u64,
    /// How much later one of them can have looked, from when it was sent and from when it was due.
    pub from_sent_ms: f64,
    pub from_due_ms: f64,
}

impl Lag {
    pub fn of(case: &CaseSummary) -> Self {
        let is_doubted = case.doubts.iter().any(|doubt| doubt.scope == IssueScope::Latencies);
        let Some(client) = case.client.filter(|_| is_doubted) else { return Self::default() };
        let metrics = &case.pooled.metrics;
        // A stall can delay both the sending of a request and the reading of its reply.
        let from_sent_ms = 2.0 * client.max_lag_ms;
        let from_due_ms = from_sent_ms.max(metrics.send_delay_ms.map_or(0.0, |delay| delay.max));
        let stalls = 1.0 + ((client.stalled_ms - client.max_lag_ms) / STALL_MS).floor();
        let in_flight = stalls * f64::from(metrics.peak_concurrency.unwrap_or(1));
        let fell_due = metrics.offered_requests_per_s.unwrap_or(0.0) * client.stalled_ms / 1e3;
        let requests = if client_cpu(case).is_some() { u64::MAX } else { (in_flight + fell_due).ceil() as u64 };
        Self { requests, from_sent_ms, from_due_ms }
    }
}
