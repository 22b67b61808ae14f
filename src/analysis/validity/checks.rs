//! The validity checks of a single case. Each check returns the cause and the fix of the issue that it finds.

use super::lag;
use crate::{
    analysis::{
        format::{CaseSummary, IssueScope, ValidityIssue},
        stats::{Anomalies, CaseStats, LengthMismatch, MetricsAccumulator, SelectionStats},
    },
    request::FailureKind,
    spec::Pace,
};

/// Outputs of a fixed length must have at least this share of their tokens.
const MIN_FIXED_OUTPUT_SHARE: f64 = 0.9;

/// Outputs that may end early are too short to measure anything if they are under both parts of such a threshold.
struct OutputThreshold {
    share_of_limit: f64,
    mean_tokens: u64,
}

const NATURAL_OUTPUT_THRESHOLDS: [OutputThreshold; 2] = [
    OutputThreshold { share_of_limit: 0.1, mean_tokens: 8 },
    OutputThreshold { share_of_limit: 0.02, mean_tokens: 16 },
];

/// Runs every check on a case.
pub(crate) fn find_issues(case: &CaseSummary, stats: &CaseStats) -> Vec<ValidityIssue> {
    let anomalies = &stats.anomalies;
    let checks = [
        (IssueScope::Latencies, client_stalls(case)),
        (IssueScope::Latencies, client_cpu(case)),
        (IssueScope::Load, client_connections(case)),
        (IssueScope::Load, slow_parsing(anomalies)),
        (IssueScope::Load, unreached_concurrency(case, &stats.pooled)),
        (IssueScope::Load, held_back_requests(case, stats)),
    ];
    to_issues(checks).chain(find_issues_in_replies(case, &stats.pooled, anomalies)).collect()
}

/// Checks the requests that a gate selects, which `case` holds as a case of their own.
pub(crate) fn find_selection_issues(case: &CaseSummary, stats: &SelectionStats) -> Vec<ValidityIssue> {
    if case.pooled.requests.attempted == 0 {
        let reason = format!("no measured request had {}; raise `load.{}`", stats.selector, case.load.unit());
        return vec![ValidityIssue::new(IssueScope::All, reason)];
    }
    find_issues_in_replies(case, &stats.pooled, &stats.anomalies)
}

fn find_issues_in_replies(
    case: &CaseSummary,
    accumulator: &MetricsAccumulator,
    anomalies: &Anomalies,
) -> Vec<ValidityIssue> {
    let checks = [
        (IssueScope::All, no_sampled_request(case)),
        (IssueScope::Streaming, partly_unstreamed(case, anomalies)),
        (IssueScope::Gaps, buffered_replies(case, anomalies)),
        (IssueScope::Work, short_fixed_outputs(anomalies).or_else(|| short_natural_outputs(case, anomalies))),
        (IssueScope::Work, truncated_prompts(case, anomalies)),
        (IssueScope::TokenCounts, unseen_tokens(accumulator)),
        (IssueScope::TokenCounts, uncounted_outputs(case, accumulator)),
        (IssueScope::Gaps, tpot_needs_tokenizer(case, anomalies)),
        (IssueScope::Slo, undecided_slo(case, accumulator)),
        (IssueScope::Cache, warm_cache(anomalies)),
        (IssueScope::All, failed_primer(anomalies)),
    ];
    to_issues(checks).collect()
}

fn to_issues(checks: impl IntoIterator<Item = (IssueScope, Option<String>)>) -> impl Iterator<Item = ValidityIssue> {
    checks.into_iter().filter_map(|(scope, reason)| Some(ValidityIssue::new(scope, reason?)))
}

fn no_sampled_request(case: &CaseSummary) -> Option<String> {
    let requests = case.pooled.requests;
    (requests.abandoned > 0 && requests.sampled() == 0).then(|| {
        format!(
            "`request.cancel` chose all {} requests and {} were abandoned, so no fair sample is left to measure; lower its `ratio`, or raise its `after` or `load.requests`",
            requests.attempted, requests.abandoned
        )
    })
}

fn client_stalls(case: &CaseSummary) -> Option<String> {
    let client = case.client?;
    lag::has_stalled(&client).then(|| {
        format!(
            "the client lagged for {:.0} ms in all, and up to {:.0} ms at a time; give it cores of its own, or lower the load",
            client.stalled_ms, client.max_lag_ms
        )
    })
}

fn client_cpu(case: &CaseSummary) -> Option<String> {
    let percent = 100.0 * lag::saturated_cpu_share(&case.client?)?;
    Some(format!("the client was short of CPU, using {percent:.0}% of its cores; give it more, or lower the load"))
}

fn client_connections(case: &CaseSummary) -> Option<String> {
    let group = case.errors.iter().find(|group| group.kind == FailureKind::Client)?;
    Some(format!("the client could not open {} connections: {}", group.count, group.message))
}

fn slow_parsing(anomalies: &Anomalies) -> Option<String> {
    let count = anomalies.held_up_load;
    (count > 0).then(|| {
        format!(
            "the client could not check replies as fast as they came, and held up the load for {count} of them; lower the load, or set `request.extra_body: {{encoding_format: base64}}`"
        )
    })
}

fn unreached_concurrency(case: &CaseSummary, accumulator: &MetricsAccumulator) -> Option<String> {
    let Pace::Closed { concurrency } = case.load.pace else { return None };
    let peak = case.pooled.metrics.peak_concurrency?;
    let has_too_few_arrivals = accumulator.arrivals() < u64::from(concurrency) * u64::from(case.load.repeats);
    if case.load.counts_sessions {
        // A session that pauses has no request in flight, and one with sub-agents has several.
        let started = accumulator.arrivals() / u64::from(case.load.repeats);
        return has_too_few_arrivals
            .then(|| format!("only {started} of {concurrency} sessions were live; raise `load.sessions`"));
    }
    (has_too_few_arrivals && peak < concurrency)
        .then(|| format!("only {peak} of {concurrency} streams had a request; raise `load.requests`"))
}

fn held_back_requests(case: &CaseSummary, stats: &CaseStats) -> Option<String> {
    if !case.load.pace.is_open_loop() {
        return None;
    }
    let limit = case.load.pace.max_in_flight()?;
    let held_back = stats.anomalies.held_back;
    let (has_reached_limit, total) = if case.load.counts_sessions {
        // The limit is on live sessions, which may all be pausing.
        let arrivals = stats.pooled.arrivals();
        (arrivals > u64::from(limit) * u64::from(case.load.repeats), arrivals)
    } else {
        (case.pooled.metrics.peak_concurrency? >= limit, case.pooled.requests.ok)
    };
    let is_over_one_percent = 100 * held_back > total;
    (has_reached_limit && is_over_one_percent).then(|| {
        format!(
            "`load.max_concurrency` held back {held_back} of {total} {}, so the server did not get the load that was asked for; raise it, or lower the rate",
            case.load.unit()
        )
    })
}

fn buffered_replies(case: &CaseSummary, anomalies: &Anomalies) -> Option<String> {
    let buffered = anomalies.buffered;
    let ok = case.pooled.requests.ok;
    (10 * buffered > ok).then(|| {
        format!(
            "{buffered} of {ok} replies arrived all at once, so they have no TPOT, their ITL is zero and their TTFT is their latency; turn off any proxy's buffering"
        )
    })
}

/// A case in which no reply was streamed has no such times at all, and gets a warning.
fn partly_unstreamed(case: &CaseSummary, anomalies: &Anomalies) -> Option<String> {
    let unstreamed = anomalies.unstreamed;
    let ok = case.pooled.requests.ok;
    (1..ok).contains(&unstreamed).then(|| {
        format!(
            "{unstreamed} of {ok} replies were not streamed, so TTFT, TPOT and ITL leave them out; make every replica and proxy stream, or set `request.stream: false`"
        )
    })
}

fn whole_percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole as f64).floor()
}

fn short_fixed_outputs(anomalies: &Anomalies) -> Option<String> {
    let outputs = anomalies.fixed_length;
    let is_short = (outputs.received as f64) < MIN_FIXED_OUTPUT_SHARE * outputs.requested as f64;
    is_short.then(|| {
        format!(
            "outputs were shorter than asked, with {}% of the tokens; use a server that honours `ignore_eos`, or set `request.ignore_eos: false` to measure outputs that end by themselves",
            whole_percent(outputs.received, outputs.requested)
        )
    })
}

fn short_natural_outputs(case: &CaseSummary, anomalies: &Anomalies) -> Option<String> {
    let outputs = anomalies.natural_length;
    let is_under = |threshold: &OutputThreshold| {
        outputs.received < threshold.mean_tokens * outputs.requests
            && (outputs.received as f64) < threshold.share_of_limit * outputs.requested as f64
    };
    // A grammar ends an output as soon as it is complete, however short that is.
    (NATURAL_OUTPUT_THRESHOLDS.iter().any(is_under) && !case.load.grammar).then(|| {
        format!(
            "outputs were far shorter than asked, with {}% of the tokens; check the prompts and `request.stop`, or lower `output_tokens` to what you expect",
            whole_percent(outputs.received, outputs.requested)
        )
    })
}

fn truncated_prompts(case: &CaseSummary, anomalies: &Anomalies) -> Option<String> {
    let LengthMismatch { requested, counted } = anomalies.truncated_prompts.first?;
    let truncated = anomalies.truncated_prompts.count;
    let ok = case.pooled.requests.ok;
    let is_at_least_one_percent = 100 * truncated >= ok;
    is_at_least_one_percent.then(|| {
        format!(
            "the server counted far shorter prompts for {truncated} of {ok} requests, such as {counted} tokens for {requested}; check that it does not truncate, and set `tokenizer` to the model's"
        )
    })
}

fn unseen_tokens(accumulator: &MetricsAccumulator) -> Option<String> {
    accumulator.has_unseen_tokens().then(|| {
        "the server counted far more output tokens than it sent, so there is no TPOT or token rate for them; check its usage figures and `tokenizer`, or try `request.ignore_eos: false`".into()
    })
}

fn uncounted_outputs(case: &CaseSummary, accumulator: &MetricsAccumulator) -> Option<String> {
    let uncounted = accumulator.uncounted_outputs;
    let ok = case.pooled.requests.ok;
    (uncounted > 0).then(|| {
        format!(
            "the server gave no output token count for {uncounted} of {ok} requests, so there is no TPOT or token rate for them; set `tokenizer` to the model's hub id or file, which can count their text"
        )
    })
}

fn tpot_needs_tokenizer(case: &CaseSummary, anomalies: &Anomalies) -> Option<String> {
    let replies = anomalies.tpot_needs_tokenizer;
    let ok = case.pooled.requests.ok;
    let is_over_five_percent = 20 * replies > ok;
    is_over_five_percent.then(|| {
        format!(
            "{replies} of {ok} replies have no TPOT, as their chunks do not show when their tokens came; set `tokenizer` to the model's hub id or file, which can count their text"
        )
    })
}

fn undecided_slo(case: &CaseSummary, accumulator: &MetricsAccumulator) -> Option<String> {
    let slo = accumulator.slo()?;
    let sampled = case.pooled.requests.sampled();
    slo.good_requests(sampled).is_none().then(|| {
        format!(
            "{} of {sampled} replies did not come token by token, so they cannot be held to the `slo`; turn off any proxy's buffering, or limit `latency_ms` instead",
            slo.undecided
        )
    })
}

fn warm_cache(anomalies: &Anomalies) -> Option<String> {
    let percent = 100.0 * anomalies.unexplained_cache_share()?;
    Some(format!(
        "cached tokens exceed the declared sharing by {percent:.0}% of the prompts, so TTFT looks better than it is; restart the server, or use `cache: fresh` with another `seed`"
    ))
}

fn failed_primer(anomalies: &Anomalies) -> Option<String> {
    (anomalies.failed_primers > 0)
        .then(|| "the request that was to prime the cache failed; records.jsonl has its error".into())
}
