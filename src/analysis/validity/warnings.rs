//! The warnings about a single case. They do not affect its gates, and each of them names a fix.

use crate::{
    analysis::{
        format::{CaseSummary, IssueScope},
        stats::{APPROXIMATE_PERCENT, Anomalies, LengthMismatch},
    },
    request::{Check, FailureKind},
    spec::Pace,
};

/// An open loop has kept its schedule if it sent requests at this share of the rate at which they fell due.
pub(crate) const MIN_SENT_SHARE: f64 = 0.9;
/// An open loop has also kept its schedule if no request was sent later than this.
const MAX_SEND_DELAY_MS: f64 = 100.0;
/// Outputs are reported as too long above this share of the requested tokens.
const MAX_OUTPUT_SHARE: f64 = 1.05;
/// Outputs are reported as too short below this share of the requested tokens.
const MIN_OUTPUT_SHARE: f64 = 0.99;
/// A warning is given if the duration cut off more than this share of the sessions.
const MAX_CUT_OFF_SHARE: f64 = 0.1;
/// A warning is given if the token limit ended more than this share of the checked replies.
const MAX_CUT_OFF_REPLY_SHARE: f64 = 0.05;

/// The rates of an open loop that sent its requests more slowly than they fell due.
pub(crate) struct RateShortfall {
    pub offered: f64,
    pub sent: f64,
}

impl RateShortfall {
    pub fn of(case: &CaseSummary) -> Option<Self> {
        let metrics = &case.pooled.metrics;
        let (offered, sent) = match case.pooled.sessions {
            // A turn falls due only after the reply before it, so late sessions would not show in the rates of requests.
            Some(sessions) => (sessions.offered_per_s?, sessions.sent_per_s?),
            None => (metrics.offered_requests_per_s?, metrics.sent_requests_per_s?),
        };
        let has_waited = metrics.send_delay_ms?.max > MAX_SEND_DELAY_MS;
        (has_waited && sent < MIN_SENT_SHARE * offered).then_some(Self { offered, sent })
    }
}

pub(crate) fn find_warnings(case: &CaseSummary, anomalies: &Anomalies) -> Vec<String> {
    let ok = case.pooled.requests.ok;
    let mut warnings = Vec::from_iter(rate_limit_warning(case));
    if let Some(RateShortfall { offered, sent }) = RateShortfall::of(case) {
        warnings.push(format!(
            "{} fell due at {offered:.1} a second but went out at {sent:.1}; read the `_from_due_` metrics, and raise `load.max_concurrency` or lower the rate",
            case.load.unit()
        ));
    }
    warnings.extend(context_warning(case));
    warnings.extend(cut_off_warning(case));
    if anomalies.failed_warmups > 0 {
        warnings.push(format!("{} warm-up requests failed; records.jsonl has their errors", anomalies.failed_warmups));
    }
    if anomalies.counted_locally > 0 {
        warnings.push(format!(
            "the server gave no output token count for {} of {ok} requests, so the tokenizer counted their text; make sure that `tokenizer` is the model's",
            anomalies.counted_locally
        ));
    }
    if anomalies.uncounted_batches > 0 {
        warnings.push(format!(
            "the server gave no token count for {} of {ok} requests, so truncated inputs would go unnoticed; make sure that they fit the model",
            anomalies.uncounted_batches
        ));
    }
    if anomalies.without_chunks > 0 {
        warnings.push(format!(
            "{} of {ok} requests had tokens but no text, so they have no TTFT or TPOT; try `request.ignore_eos: false`",
            anomalies.without_chunks
        ));
    }
    if anomalies.more_chunks_than_tokens > 0 {
        warnings.push(format!(
            "{} of {ok} requests had more chunks than tokens, so TPOT and token rates are suspect; check the server's usage figures",
            anomalies.more_chunks_than_tokens
        ));
    }
    if case.load.stream && anomalies.unstreamed > 0 && case.pooled.metrics.ttft_ms.is_none() {
        warnings.push(
            "the server did not stream, so there is no TTFT; turn off any proxy's buffering, or set `request.stream: false`".into(),
        );
    }
    if case.load.grammar && anomalies.at_limit > 0 {
        warnings.push(format!(
            "{} of {ok} outputs reached their limit before their grammar was complete; raise `output_tokens`",
            anomalies.at_limit
        ));
    }
    // With checks, another warning counts the replies that were cut off.
    if anomalies.structured_at_limit > 0 && case.pooled.checks.is_empty() {
        warnings.push(format!(
            "{} of {} structured outputs reached their limit before they were complete; raise `output_tokens`",
            anomalies.structured_at_limit, anomalies.structured
        ));
    }
    warnings.extend(output_length_warning(case, anomalies));
    warnings.extend(cut_off_replies_warning(case));
    if let Some(LengthMismatch { requested, counted }) = anomalies.miscounted_prompts.first {
        warnings.push(format!(
            "the server counted other input lengths for {} of {ok} requests, such as {counted} tokens for {requested}; set `tokenizer` to the model's, and check that the server does not truncate",
            anomalies.miscounted_prompts.count
        ));
    } else if let Some(added) = anomalies.uneven_added_tokens() {
        warnings.push(format!(
            "the server counted {} to {} more input tokens than were sent, which one chat template does not explain; set `tokenizer` to the model's",
            added.start(),
            added.end()
        ));
    }
    if let Some(LengthMismatch { requested, counted }) = anomalies.misestimated_prompts.first {
        warnings.push(format!(
            "the approximate lengths were more than {APPROXIMATE_PERCENT}% off for {} of {ok} requests, such as {counted} tokens by the server's count for {requested}; set `tokenizer` to the model's, and check that the server does not truncate",
            anomalies.misestimated_prompts.count
        ));
    }
    warnings
}

/// Returns how many requests the server refused for their rate, if any, and what to do about it.
pub(crate) fn rate_limit_warning(case: &CaseSummary) -> Option<String> {
    let refused = case.errors.iter().find(|group| group.kind == FailureKind::RateLimited)?.count;
    let attempted = case.pooled.requests.attempted;
    let share = case.pooled.metrics.rate_limited_ratio?;
    // Two significant digits keep a small share from showing as zero.
    let decimals = (1.0 - share.log10().floor()) as usize;
    let lighter_load = match case.load.pace {
        Pace::Closed { .. } => "lower `load.concurrency`, send at a `load.rate` within the limit",
        Pace::Open { .. } | Pace::Ramp { .. } => "lower the rate",
        Pace::Trace { .. } => "lower `load.trace.speed`",
    };
    Some(format!(
        "{refused} of {attempted} requests were rate limited (`rate_limited_ratio` is {share:.decimals$}), so the figures show the limit and not the server's speed; {lighter_load}, or raise the quota or the server's queue limit"
    ))
}

fn context_warning(case: &CaseSummary) -> Option<String> {
    let count = case.errors.iter().find(|group| group.kind == FailureKind::ContextExceeded)?.count;
    let fix = if case.load.counts_sessions { "use fewer or shorter turns" } else { "use shorter prompts or outputs" };
    Some(format!(
        "{count} of {} requests did not fit the model's context, which says nothing about the server's speed; {fix}, or start the server with a longer context",
        case.pooled.requests.attempted
    ))
}

fn cut_off_warning(case: &CaseSummary) -> Option<String> {
    let sessions = case.pooled.sessions.filter(|_| case.load.duration_s.is_some())?;
    (sessions.cut_off as f64 > MAX_CUT_OFF_SHARE * sessions.started as f64).then(|| {
        format!(
            "`load.duration` cut off {} of {} sessions, so the figures have too few late turns and long sessions; raise it, or set `load.sessions` in its place",
            sessions.cut_off, sessions.started
        )
    })
}

fn cut_off_replies_warning(case: &CaseSummary) -> Option<String> {
    let mut all_counts = Check::ALL.into_iter().filter_map(|check| case.pooled.checks.of(check));
    let counts = all_counts.find(|counts| counts.cut_off as f64 > MAX_CUT_OFF_REPLY_SHARE * counts.checked as f64)?;
    Some(format!(
        "{} of {} checked replies were cut off by their token limit, and do not pass; raise `output_tokens`, unless the model repeats itself",
        counts.cut_off, counts.checked
    ))
}

fn output_length_warning(case: &CaseSummary, anomalies: &Anomalies) -> Option<String> {
    let share = case.pooled.metrics.output_length_ratio?;
    if share > MAX_OUTPUT_SHARE {
        return Some(format!(
            "outputs were longer than asked, with {:.0}% of the tokens; check `target.server`, which decides the limit's field",
            share * 100.0
        ));
    }
    let is_already_reported = case.has_issue(IssueScope::Work);
    let is_meant_to_end_early = case.load.grammar || anomalies.structured > 0 || !case.pooled.checks.is_empty();
    (share < MIN_OUTPUT_SHARE && !is_meant_to_end_early && !is_already_reported).then(|| {
        format!(
            "outputs were shorter than asked, with {:.0}% of the tokens; for fixed lengths, set `request.ignore_eos`, drop `request.stop`, and use a server that honours both",
            (share * 100.0).floor()
        )
    })
}
