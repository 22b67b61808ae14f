//! Tests the figures of cases with abandoned and rate-limited requests.

use super::*;

const WAIT_MS: f64 = 200.0;

/// Returns the record of a request that `cancel` chose, whose client leaves if the reply takes too long.
fn chosen(ttft_ms: f64) -> Record {
    let wait_ns = (WAIT_MS * 1e6) as u64;
    let record = Record { abandon_after_ns: Some(wait_ns), ..with_ttft(ttft_ms) };
    if record.done_ns <= wait_ns {
        return record;
    }
    Record { outcome: Outcome::Abandoned, chunks_ns: Vec::new(), done_ns: wait_ns, output_tokens: None, ..record }
}

fn ttft_slo() -> Option<Slo> {
    Some(Slo { ttft_ms: Some(100.0), ..Slo::default() })
}

#[test]
fn the_quick_requests_that_outran_their_clients_do_not_speak_for_the_slow_ones() {
    // Seven of every ten requests are slow, and nine of every ten clients leave.
    let ttft_ms = |index: u32| if index % 10 < 7 { 900.0 } else { 20.0 };
    let record_of = |index| if index < 10 { with_ttft(ttft_ms(index)) } else { chosen(ttft_ms(index)) };
    let case = summarize(ONE_STREAM, ttft_slo(), &(0..100).map(record_of).collect::<Vec<_>>());

    let counts = json!({"attempted": 100, "ok": 37, "failed": 0, "abandoned": 63, "unsampled": 90});
    assert_eq!(json!(case.pooled.requests), counts);
    assert_eq!(case.pooled.metrics.good_ratio, Some(0.3));
    assert_eq!(case.pooled.metrics.error_rate, Some(0.0));
    assert_eq!(case.pooled.metrics.requests_per_s, Some(37.0 / 0.91));
    assert_eq!(judge_at_most(&case, "ttft_ms.p50", WAIT_MS), Verdict::Fail);
    assert_eq!(judge_at_most(&case, "ttft_ms.p50", 1000.0), Verdict::Pass);
    assert!(gates::judge(&case, Reference::None, &[]).is_empty());
}

#[test]
fn every_request_counts_if_nobody_had_to_leave() {
    let with_cancel = summarize(ONE_STREAM, ttft_slo(), &[chosen(20.0), chosen(150.0)]);
    let without_cancel = summarize(ONE_STREAM, ttft_slo(), &[with_ttft(20.0), with_ttft(150.0)]);
    assert_eq!(json!(with_cancel), json!(without_cancel));
}

#[test]
fn no_gate_is_decided_if_no_client_was_meant_to_stay() {
    for quick_ms in [20.0, 900.0] {
        let case = summarize(ONE_STREAM, ttft_slo(), &[chosen(900.0), chosen(quick_ms), chosen(quick_ms)]);
        let verdicts = [
            judge_at_most(&case, "ttft_ms.mean", WAIT_MS),
            judge_at_most(&case, "error_rate", 0.5),
            judge_at_least(&case, "good_ratio", 0.5),
            judge_at_least(&case, "requests_per_s", 0.001),
        ];
        assert_eq!(verdicts, [Verdict::Inconclusive; 4]);
        assert!(!case.is_fit_for_baseline());
    }
}

#[test]
fn abandoned_requests_neither_dilute_nor_hide_failures() {
    let late_failure = failed(FailureKind::Server, with_ttft(900.0));
    let case = summarize(ONE_STREAM, None, &[with_ttft(900.0), late_failure, chosen(900.0), chosen(900.0)]);
    assert_eq!(case.pooled.metrics.error_rate, Some(0.5));

    let early_failure = failed(FailureKind::Server, chosen(20.0));
    let case =
        summarize(ONE_STREAM, ttft_slo(), &[with_ttft(20.0), early_failure.clone(), chosen(20.0), chosen(900.0)]);
    assert_eq!(case.pooled.metrics.error_rate, Some(0.25));
    assert_eq!(case.pooled.metrics.good_ratio, Some(0.75));
    assert_eq!(gates::judge(&case, Reference::None, &[])[0].verdict, Verdict::Fail);

    let case = summarize(ONE_STREAM, None, &[early_failure, chosen(900.0)]);
    assert_eq!(judge_at_most(&case, "error_rate", 0.1), Verdict::Fail);
}

#[test]
fn a_maximum_is_at_least_the_wait_of_a_client_that_left() {
    let case = summarize(ONE_STREAM, None, &[with_ttft(20.0), chosen(900.0)]);
    assert_eq!(judge_at_most(&case, "ttft_ms.max", 100.0), Verdict::Fail);
}

#[test]
fn a_429_of_the_first_release_is_rate_limited_too() {
    let refused = |kind, message| Record { error: Some(Failure::new(kind, message)), ..failed(kind, with_ttft(1.0)) };
    let records = [
        with_ttft(1.0),
        refused(FailureKind::HttpStatus, "HTTP 429 Too Many Requests"),
        refused(FailureKind::RateLimited, "HTTP 429 Too Many Requests"),
        refused(FailureKind::HttpStatus, "HTTP 503 Service Unavailable"),
    ];
    let case = summarize(ONE_STREAM, None, &records);
    assert_eq!(case.pooled.metrics.rate_limited_ratio, Some(0.5));
    assert_eq!(case.pooled.metrics.error_rate, Some(0.75));
    assert!(matches!(&case.errors[..], [first, _] if first.kind == FailureKind::RateLimited && first.count == 2));
}
