//! What a reader should know about a case, although its gates are still judged. Each warning names its fix.

use super::{CaseSummary, IssueScope, anomalies::Anomalies};

/// The share of the offered rate at which requests still count as sent on time.
pub(super) const KEPT_UP: f64 = 0.9;

/// The offered and the sent rate, if requests waited to be sent and fell behind.
pub(super) fn unsent(case: &CaseSummary) -> Option<(f64, f64)> {
    let metrics = &case.pooled.metrics;
    let (offered, sent) = metrics.offered_requests_per_s.zip(metrics.sent_requests_per_s)?;
    (metrics.send_delay_ms?.max > 100.0 && sent < KEPT_UP * offered).then_some((offered, sent))
}

pub(super) fn about(anomalies: &Anomalies, case: &CaseSummary) -> Vec<String> {
    let ok = case.pooled.requests.ok;
    let metrics = &case.pooled.metrics;
    let mut warnings = Vec::new();
    if let Some((offered, sent)) = unsent(case) {
        warnings.push(format!(
            "requests fell due at {offered:.1} a second but went out at {sent:.1}; read the `_from_due_` metrics, and raise `load.max_concurrency` or lower the rate"
        ));
    }
    if let count @ 1.. = anomalies.failed_warmups {
        warnings.push(format!("{count} warm-up requests failed; records.jsonl has their errors"));
    }
    if let count @ 1.. = anomalies.counted_here {
        warnings.push(format!(
            "the server gave no output token count for {count} of {ok} requests, so the tokenizer counted their text; make sure that `tokenizer` is the model's"
        ));
    }
    if let count @ 1.. = anomalies.without_chunks {
        warnings.push(format!(
            "{count} of {ok} requests had tokens but no text, so they have no TTFT or TPOT; try `request.ignore_eos: false`"
        ));
    }
    if let count @ 1.. = anomalies.more_chunks_than_tokens {
        warnings.push(format!(
            "{count} of {ok} requests had more chunks than tokens, so TPOT and token rates are suspect; check the server's usage figures"
        ));
    }
    if ok > anomalies.without_chunks && metrics.ttft_ms.is_none() && case.load.stream {
        warnings.push(
            "the server did not stream, so there is no TTFT; turn off any proxy's buffering, or set `request.stream: false`".into(),
        );
    }
    if let (count @ 1.., true) = (anomalies.at_limit, case.load.grammar) {
        warnings.push(format!(
            "{count} of {ok} outputs reached their limit before their grammar was complete; raise `output_tokens`"
        ));
    }
    warnings.extend(output_lengths(case));
    if let Some((asked, counted)) = anomalies.first_other_input {
        warnings.push(format!(
            "the server counted other input lengths for {} of {ok} requests, such as {counted} tokens for {asked}; set `tokenizer` to the model's, and check that the server does not truncate",
            anomalies.other_input
        ));
    }
    warnings
}

fn output_lengths(case: &CaseSummary) -> Option<String> {
    let share = case.pooled.metrics.output_length_ratio?;
    let is_doubted = case.doubts.iter().any(|doubt| doubt.scope == IssueScope::Work);
    if share > 1.05 {
        return Some(format!(
            "outputs were longer than asked, with {:.0}% of the tokens; check `target.server`, which decides the limit's field",
            share * 100.0
        ));
    }
    (share < 0.99 && !case.load.grammar && !is_doubted).then(|| {
        format!(
            "outputs were shorter than asked, with {:.0}% of the tokens; for fixed lengths, set `request.ignore_eos`, drop `request.stop`, and use a server that honours both",
            (share * 100.0).floor()
        )
    })
}
